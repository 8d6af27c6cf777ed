//! A disk that keeps no more of its promises than the `Disk` contract demands.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};

use annals_store::disk::{Disk, File};
use fastrand::Rng;

const SECTOR: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// This operation and all later ones fail. A write may get partway.
    Death,
    /// Writes get partway and fail, until the disk is restarted.
    Full,
    /// One operation fails. If it is a sync, some of the unsynced sectors are dropped yet still look written,
    /// as on Linux.
    Glitch,
}

/// One process's view of the disk. After a restart, older views fail.
#[derive(Clone)]
pub struct FaultyDisk {
    state: Arc<Mutex<State>>,
    life: u32,
    index: Option<PathBuf>,
}

struct State {
    random: Rng,
    life: u32,
    files: Vec<Contents>,
    names: BTreeMap<String, usize>,
    /// The names as of the last sync, then as of each change since. A power cut keeps any one of these.
    names_history: Vec<BTreeMap<String, usize>>,
    /// A fault, and how many more operations succeed before it.
    coming: Option<(Fault, u32)>,
    ignores_syncs: bool,
}

#[derive(Default)]
struct Contents {
    cached: Vec<u8>,
    durable: Vec<u8>,
    dirty: BTreeSet<usize>,
}

impl Contents {
    fn write_back(&mut self, mut lands: impl FnMut() -> bool) {
        for sector in std::mem::take(&mut self.dirty).into_iter().filter(|_| lands()) {
            let range = sector * SECTOR..self.cached.len().min((sector + 1) * SECTOR);
            self.durable.resize(self.durable.len().max(range.end), 0);
            self.durable[range.clone()].copy_from_slice(&self.cached[range]);
        }
    }
}

impl FaultyDisk {
    pub fn new(seed: u64, index: Option<PathBuf>) -> Self {
        let (random, names_history) = (Rng::with_seed(seed), vec![BTreeMap::new()]);
        let (files, names) = Default::default();
        let state =
            State { random, life: 0, files, names, names_history, coming: None, ignores_syncs: false };
        Self { state: Arc::new(Mutex::new(state)), life: 0, index }
    }

    /// From now on it behaves as if the store never synced a file.
    pub fn ignore_syncs(&self) {
        self.state.lock().unwrap().ignores_syncs = true;
    }

    pub fn schedule(&self, fault: Fault, after_operations: u32) {
        self.state.lock().unwrap().coming = Some((fault, after_operations));
    }

    /// The process dies. The kernel's cache lives on.
    pub fn kill(&mut self) {
        let mut state = self.state.lock().unwrap();
        state.life += 1;
        state.coming = None;
        self.life = state.life;
    }

    /// The machine dies. Of the unsynced sectors, none, some or all have landed.
    pub fn cut_power(&mut self) {
        self.kill();
        let State { random, files, names, names_history, .. } = &mut *self.state.lock().unwrap();
        let share = [0.0, 0.5, 0.9, 1.0][random.usize(..4)];
        for file in files {
            file.write_back(|| random.f64() < share);
            file.cached = file.durable.clone();
        }
        *names = names_history[random.usize(..names_history.len())].clone();
        *names_history = vec![names.clone()];
    }

    fn state(&self) -> io::Result<MutexGuard<'_, State>> {
        let state = self.state.lock().unwrap();
        if state.life == self.life { Ok(state) } else { Err(io::Error::other("the process is dead")) }
    }

    fn change_names(&self, change: impl FnOnce(&mut State) -> Option<()>) -> io::Result<()> {
        let mut state = self.state()?;
        state.strike(false)?;
        change(&mut state).ok_or(io::ErrorKind::NotFound)?;
        let names = state.names.clone();
        state.names_history.push(names);
        Ok(())
    }
}

impl State {
    fn strike(&mut self, is_write: bool) -> io::Result<()> {
        match &mut self.coming {
            None => return Ok(()),
            Some((_, wait)) if *wait > 0 => {
                *wait -= 1;
                return Ok(());
            }
            Some((Fault::Full, _)) if !is_write => return Ok(()),
            Some((Fault::Full, _)) => return Err(io::ErrorKind::StorageFull.into()),
            Some((Fault::Death, _)) => self.life += 1,
            Some((Fault::Glitch, _)) => self.coming = None,
        }
        Err(io::Error::other("the disk failed"))
    }
}

impl Disk for FaultyDisk {
    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.state()?.names.keys().cloned().collect())
    }

    fn open(&self, name: &str) -> io::Result<Arc<dyn File>> {
        let number = *self.state()?.names.get(name).ok_or(io::ErrorKind::NotFound)?;
        Ok(Arc::new(FaultyFile { disk: self.clone(), number }))
    }

    fn create(&self, name: &str) -> io::Result<Arc<dyn File>> {
        self.change_names(|state| {
            state.names.insert(name.to_owned(), state.files.len());
            state.files.push(Contents::default());
            Some(())
        })?;
        self.open(name)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.change_names(|state| {
            let number = state.names.remove(from)?;
            state.names.insert(to.to_owned(), number);
            Some(())
        })
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.change_names(|state| state.names.remove(name).map(drop))
    }

    fn sync_names(&self) -> io::Result<()> {
        let mut state = self.state()?;
        state.strike(false)?;
        state.names_history = vec![state.names.clone()];
        Ok(())
    }

    fn index_folder(&self) -> Option<PathBuf> {
        self.index.clone()
    }
}

struct FaultyFile {
    disk: FaultyDisk,
    number: usize,
}

impl File for FaultyFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.disk.state()?.files[self.number].cached.len() as u64)
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let state = self.disk.state()?;
        let range = offset as usize..offset as usize + buffer.len();
        buffer
            .copy_from_slice(state.files[self.number].cached.get(range).ok_or(io::ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let mut state = self.disk.state()?;
        let outcome = state.strike(true);
        let length = if outcome.is_ok() { bytes.len() } else { state.random.usize(..=bytes.len()) };
        let (file, range) = (&mut state.files[self.number], offset as usize..offset as usize + length);
        if length > 0 {
            file.cached.resize(file.cached.len().max(range.end), 0);
            file.dirty.extend(range.start / SECTOR..range.end.div_ceil(SECTOR));
            file.cached[range].copy_from_slice(&bytes[..length]);
        }
        outcome
    }

    fn sync(&self) -> io::Result<()> {
        let mut state = self.disk.state()?;
        let outcome = state.strike(false);
        let State { random, files, ignores_syncs, life, .. } = &mut *state;
        if !*ignores_syncs && *life == self.disk.life {
            files[self.number].write_back(|| outcome.is_ok() || random.bool());
        }
        outcome
    }
}
