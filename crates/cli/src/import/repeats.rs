//! Numbers the equal rows of a file, so that each gets an id of its own.
//!
//! A count for every distinct row would not fit in bounded memory. So the rows' hashes are dealt into temporary
//! files, equal ones into the same file, and counted one file at a time.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::os::unix::fs::FileExt;

const ROWS_PER_PILE: u64 = 200_000;
/// Keeps within the usual limits on open files.
const MOST_PILES: u64 = 200;

pub struct Repeats {
    piles: Vec<BufWriter<File>>,
    seen: u64,
}

impl Repeats {
    pub fn new(rows: u64) -> io::Result<Self> {
        let piles =
            (0..(rows / ROWS_PER_PILE + 1).min(MOST_PILES)).map(|_| tempfile::tempfile().map(BufWriter::new));
        Ok(Self { piles: piles.collect::<Result<_, _>>()?, seen: 0 })
    }

    pub fn see(&mut self, content: u128) -> io::Result<()> {
        let pile = content as usize % self.piles.len();
        self.piles[pile].write_all(&content.to_le_bytes())?;
        self.piles[pile].write_all(&self.seen.to_le_bytes())?;
        self.seen += 1;
        Ok(())
    }

    pub fn count(self) -> io::Result<Counted> {
        // One number a row. Most are zero, and are never written.
        let numbers = tempfile::tempfile()?;
        numbers.set_len(self.seen * 8)?;
        for pile in self.piles {
            let mut pile = BufReader::new(pile.into_inner()?);
            pile.rewind()?;
            let mut counts = HashMap::<[u8; 16], u64>::new();
            while !pile.fill_buf()?.is_empty() {
                let (content, row) = (read(&mut pile)?, u64::from_le_bytes(read(&mut pile)?));
                let count = counts.entry(content).or_default();
                if *count > 0 {
                    numbers.write_all_at(&count.to_le_bytes(), row * 8)?;
                }
                *count += 1;
            }
        }
        Ok(Counted(BufReader::new(numbers)))
    }
}

pub struct Counted(BufReader<File>);

impl Counted {
    /// For each row in the order that they were seen, how many equal rows came before it.
    pub fn next(&mut self) -> io::Result<u64> {
        read(&mut self.0).map(u64::from_le_bytes)
    }
}

fn read<const N: usize>(from: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    from.read_exact(&mut bytes).map(|()| bytes)
}
