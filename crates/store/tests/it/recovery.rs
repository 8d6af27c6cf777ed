//! What opening makes of damaged, missing and leftover files.

use std::fs;
use std::path::Path;

use annals_store::{
    Append, AppendError, Expected, OpenError, Position, ReadError, ReadOptions, Selector, StorageError, Store,
};
use tempfile::TempDir;

use crate::faulty_disk::{Fault, FaultyDisk};
use crate::support::{Clock, append, copy_folder, event, everything, files_ending, ids, stream};

fn open(folder: &Path) -> Result<Store, OpenError> {
    Store::open_with(folder, Clock::new().tiny_options())
}

/// A folder with events 1 to `count`, each a commit of its own, as a crash or else a clean close leaves it.
fn written(count: u128, crashed: bool) -> TempDir {
    let (live, left) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let store = open(live.path()).unwrap();
    for id in 1..=count {
        append(&store, &format!("order-{}", id % 3), Expected::Any, [id]);
    }
    if !crashed {
        store.close().unwrap();
    }
    copy_folder(live.path(), left.path());
    left
}

/// Flips a bit of the event with this id, and returns the file's name.
fn damage(folder: &Path, id: u128) -> String {
    let data = format!(r#"{{"n":{id}}}"#);
    for path in files_ending(folder, ".log") {
        let mut bytes = fs::read(&path).unwrap();
        if let Some(at) = bytes.windows(data.len()).position(|window| window == data.as_bytes()) {
            bytes[at] ^= 1;
            fs::write(&path, bytes).unwrap();
            return path.file_name().unwrap().to_str().unwrap().to_owned();
        }
    }
    panic!("event {id} is in no segment");
}

fn assert_refused_at(folder: &Path, file: &str, at: u64) {
    let before = files_ending(folder, ".log").iter().map(|path| fs::read(path).unwrap()).collect::<Vec<_>>();
    let Err(OpenError::Storage(StorageError::Damaged { path, position, .. })) = open(folder) else {
        panic!("the damage was not reported");
    };
    assert!(path.ends_with(file), "{path:?}");
    assert_eq!(position, Position(at));
    let after = files_ending(folder, ".log").iter().map(|path| fs::read(path).unwrap()).collect::<Vec<_>>();
    assert!(before == after, "the log was altered");
}

#[test]
fn a_torn_last_group_is_set_aside_and_reported_once() {
    let folder = written(5, true);
    damage(folder.path(), 5);
    let store = open(folder.path()).unwrap();
    let torn = store.torn_tail().unwrap().clone();
    assert_eq!(torn.after, Position(4));
    assert!(fs::read(&torn.path).unwrap().ends_with(br#"z"n":5}"#));

    append(&store, "order-1", Expected::Any, [6]);
    drop(store);
    let store = open(folder.path()).unwrap();
    assert_eq!(store.torn_tail(), None);
    assert_eq!(ids(&everything(&store)), [1, 2, 3, 4, 6]);
}

#[test]
fn damage_before_the_last_group_is_reported_and_not_cut_off() {
    let folder = written(5, true);
    assert_refused_at(folder.path(), &damage(folder.path(), 4), 4);
}

#[test]
fn after_a_clean_close_even_the_last_group_is_not_cut_off() {
    let folder = written(5, false);
    fs::remove_dir_all(folder.path().join("index")).unwrap();
    assert_refused_at(folder.path(), &damage(folder.path(), 5), 5);
}

#[test]
fn a_flipped_bit_anywhere_in_a_closed_segment_is_reported() {
    let folder = written(2, false);
    let segment = &files_ending(folder.path(), ".log")[0];
    let sound = fs::read(segment).unwrap();
    for at in 0..=sound.iter().rposition(|byte| *byte != 0).unwrap() {
        let mut bytes = sound.clone();
        bytes[at] ^= 1 << (at % 8);
        fs::write(segment, bytes).unwrap();
        assert!(
            matches!(open(folder.path()), Err(OpenError::Storage(StorageError::Damaged { .. }))),
            "byte {at}"
        );
    }
}

#[test]
fn damage_in_a_sealed_segment_stops_a_read_there_and_spares_the_rest() {
    let folder = written(400, false);
    let file = damage(folder.path(), 7);
    let store = open(folder.path()).unwrap();

    let mut read: Vec<_> = store.read(Selector::default(), ReadOptions::default()).unwrap().collect();
    let Some(Err(ReadError::Storage(StorageError::Damaged { path, position, .. }))) = read.pop() else {
        panic!("the damage was not reported");
    };
    assert!(path.ends_with(file));
    assert_eq!((position, read.len()), (Position(7), 6));
    assert_eq!(stream(&store, "order-0").len(), 133);
}

#[test]
fn a_missing_segment_is_reported() {
    for from_end in [0, 1] {
        let folder = written(400, false);
        let segments = files_ending(folder.path(), ".log");
        fs::remove_file(&segments[segments.len() - 1 - from_end]).unwrap();
        assert!(matches!(open(folder.path()), Err(OpenError::Storage(StorageError::Damaged { .. }))));
    }
}

#[test]
fn a_folder_that_lost_its_log_is_not_taken_for_a_new_store() {
    let folder = written(3, false);
    fs::remove_dir_all(folder.path().join("log")).unwrap();
    assert!(matches!(open(folder.path()), Err(OpenError::LogMissing { .. })));
}

#[test]
fn a_bare_copy_of_the_log_is_not_taken_for_a_new_store() {
    let folder = written(3, false);
    assert!(matches!(open(&folder.path().join("log")), Err(OpenError::LogMisplaced { .. })));
}

#[test]
fn a_damaged_closing_mark_can_be_deleted() {
    let folder = written(3, false);
    fs::write(folder.path().join("log/closed"), "").unwrap();
    let Err(OpenError::ClosedMarkDamaged { path }) = open(folder.path()) else {
        panic!("it was not reported")
    };
    fs::remove_file(path).unwrap();
    assert_eq!(ids(&everything(&open(folder.path()).unwrap())), [1, 2, 3]);
}

#[test]
fn while_the_index_cannot_be_written_appends_stop_cleanly_and_then_resume() {
    let folder = TempDir::new().unwrap();
    let store = open(folder.path()).unwrap();
    let tables = folder.path().join("index/tables");
    fs::remove_dir(&tables).unwrap();
    let send =
        |id| store.append(Append::to(&format!("order-{id}"), Expected::NoStream, [event(id)]).unwrap());
    let (refused, error) = (1..1000).find_map(|id| Some((id, send(id).err()?))).unwrap();
    assert!(matches!(error, AppendError::NotStored(StorageError::Index { .. })), "{error}");
    assert_eq!(stream(&store, "$streams").len() as u128, refused - 1);

    fs::create_dir(tables).unwrap();
    (refused..300).for_each(|id| drop(send(id).unwrap()));
    drop(store);
    assert_eq!(stream(&open(folder.path()).unwrap(), "$streams").len(), 299);
}

#[test]
fn a_torn_or_altered_index_table_is_rebuilt_or_reported_and_never_believed() {
    let sound = written(200, false);
    let mut random = fastrand::Rng::with_seed(1);
    for round in 0..60 {
        let folder = TempDir::new().unwrap();
        copy_folder(sound.path(), folder.path());
        let tables = fs::read_dir(folder.path().join("index/tables")).unwrap();
        let table = tables.map(|entry| entry.unwrap().path()).max().unwrap();
        let mut bytes = fs::read(&table).unwrap();
        let at = random.usize(..bytes.len());
        if round % 3 == 0 {
            bytes.truncate(at)
        } else {
            bytes[at] ^= 1 << random.u8(..8)
        }
        fs::write(table, bytes).unwrap();

        let store = open(folder.path()).unwrap();
        for (name, count) in [("order-0", 66), ("order-1", 67), ("order-2", 67), ("$ce-order", 200)] {
            let read = store
                .read_stream(name, ReadOptions::default())
                .and_then(Iterator::collect::<Result<Vec<_>, _>>);
            match read {
                Ok(events) => assert_eq!(events.len(), count),
                Err(error) => {
                    assert!(matches!(error, ReadError::Storage(StorageError::Index { .. })), "{error}")
                }
            }
        }
    }
}

#[test]
fn derived_files_that_are_missing_damaged_or_foreign_are_rebuilt() {
    let spoilers: [fn(&Path); 5] = [
        |folder| fs::remove_dir_all(folder.join("index")).unwrap(),
        |folder| fs::write(folder.join("index/current"), "nonsense").unwrap(),
        |folder| {
            fs::remove_dir_all(folder.join("index")).unwrap();
            copy_folder(&written(9, false).path().join("index"), &folder.join("index"));
        },
        |folder| files_ending(folder, ".offsets").iter().for_each(|path| fs::remove_file(path).unwrap()),
        |folder| files_ending(folder, ".offsets").iter().for_each(|path| fs::write(path, [7; 5000]).unwrap()),
    ];
    for spoil in spoilers {
        let folder = written(400, false);
        let links = stream(&open(folder.path()).unwrap(), "$ce-order");
        spoil(folder.path());
        let store = open(folder.path()).unwrap();
        assert_eq!(ids(&everything(&store)), (1..=400).collect::<Vec<_>>());
        assert_eq!(stream(&store, "$ce-order"), links);
        assert!(append(&store, "order-1", Expected::Any, [1]).replayed);
    }
}

#[test]
fn a_second_opener_is_refused_until_the_first_closes() {
    let folder = TempDir::new().unwrap();
    let first = open(folder.path()).unwrap();
    assert!(matches!(open(folder.path()), Err(OpenError::Locked { .. })));
    first.close().unwrap();
    assert_eq!(open(folder.path()).unwrap().id(), first.id());
}

#[test]
fn a_full_disk_fails_writes_keeps_reads_and_needs_no_repair() {
    for writes_before_full in 0..60 {
        let (mut disk, options) =
            (FaultyDisk::new(writes_before_full.into(), None), Clock::new().tiny_options());
        let store = Store::open_on(disk.clone(), options.clone()).unwrap();
        disk.schedule(Fault::Full, writes_before_full);
        let batch =
            |n: u128| Append::to("order-1", Expected::Any, (n * 10 + 1..=n * 10 + 10).map(event)).unwrap();
        let (acknowledged, error) = (0..).find_map(|n| Some((n, store.append(batch(n)).err()?))).unwrap();
        assert!(matches!(error, AppendError::OutcomeUnknown(_)), "{error}");
        assert!(error.to_string().contains("no storage space"), "{error}");
        assert_eq!(everything(&store).len() as u128, acknowledged * 10);

        disk.kill();
        let store = Store::open_on(disk, options).unwrap();
        store.append(batch(acknowledged)).unwrap();
        assert_eq!(ids(&everything(&store)), (1..=acknowledged * 10 + 10).collect::<Vec<_>>());
    }
}
