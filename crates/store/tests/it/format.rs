//! Each format version has a data folder in `tests/formats`, which every later build must open whole.
//!
//! For a new version, run this test with `ANNALS_TEST_WRITE_FORMAT=1` and commit the folder. Never rewrite an old one.

use std::fs;
use std::path::{Path, PathBuf};

use annals_store::{
    Append, Expected, FORMAT_VERSION, NewEvent, OpenError, Options, Position, ReadError, ReadOptions,
    Revision, Selector, StorageError, Store, Uuid,
};
use tempfile::TempDir;

use crate::support::{Clock, append, copy_folder, everything, files_ending, ids, stream};

fn folder_of(version: u32) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/formats/{version}"))
}

fn write(folder: &Path) {
    let store =
        Store::open_with(folder, Options { segment_bytes: 8 << 10, ..Clock::new().tiny_options() }).unwrap();
    let full = NewEvent::new("Søknad")
        .id(Uuid::from_u128(1000))
        .json(r#"{"total": 40.10}"#)
        .metadata(br#"{"user":"u"}"#)
        .time("1969-07-20T20:17:40.123456789Z".parse().unwrap())
        .tag("seat:9")
        .tag("row:2")
        .correlation("c")
        .causation("d");
    let binary = NewEvent::new("Scanned").id(Uuid::from_u128(1001)).bytes(&[0, 255]);
    let link = NewEvent::new("$>").id(Uuid::from_u128(1002)).bytes(b"3@long-1");
    store.append(Append::to("order-1", Expected::NoStream, [full, binary, link]).unwrap()).unwrap();
    for first in (1..=170).step_by(10) {
        append(&store, "long-1", Expected::Any, first..first + 10);
    }
    for name in ["capped-1", "deleted-1", "gone-1"] {
        append(&store, name, Expected::NoStream, 1..=3);
    }
    store.append(Append::metadata("capped-1", Expected::Any, r#"{"$maxCount":1}"#).unwrap()).unwrap();
    store.append(Append::delete("deleted-1", Expected::Any).unwrap()).unwrap();
    store.append(Append::tombstone("gone-1", Expected::Any).unwrap()).unwrap();
}

fn check(store: &Store) {
    assert_eq!((store.head(), everything(store).len()), (Position(185), 185));
    let resolving = ReadOptions { resolve_links: true, ..ReadOptions::default() };
    let order: Vec<_> = store.read_stream("order-1", resolving).unwrap().map(Result::unwrap).collect();
    let [full, binary, link] = &order[..] else { panic!("{order:?}") };
    assert_eq!(
        (full.event_type(), full.data(), full.has_json_data()),
        ("Søknad", &br#"{"total": 40.10}"#[..], true)
    );
    assert_eq!(
        (full.metadata(), full.correlation(), full.causation()),
        (&br#"{"user":"u"}"#[..], Some("c"), Some("d"))
    );
    assert_eq!(full.time().to_string(), "1969-07-20T20:17:40.123456789Z");
    assert_eq!(
        (full.recorded(), full.tags().collect::<Vec<_>>()),
        (Clock::new().now(), vec!["seat:9", "row:2"])
    );
    assert_eq!((binary.data(), binary.is_declared_json()), (&[0, 255][..], false));
    assert_eq!(link.target().unwrap().id().as_u128(), 4);

    assert_eq!(ids(&stream(store, "long-1")), (1..=170).collect::<Vec<_>>());
    assert_eq!(ids(&stream(store, "capped-1")), [3]);
    assert_eq!(stream(store, "$ce-long").len(), 170);
    assert_eq!(store.read(Selector::default().tag("row:2"), ReadOptions::default()).unwrap().count(), 1);
    assert!(matches!(
        store.read_stream("deleted-1", ReadOptions::default()),
        Err(ReadError::NotFound { .. })
    ));
    assert!(matches!(store.read_stream("gone-1", ReadOptions::default()), Err(ReadError::Tombstoned { .. })));

    assert!(append(store, "long-1", Expected::Any, 11..21).replayed);
    assert_eq!(append(store, "deleted-1", Expected::NoStream, [9]).revision(), Some(Revision(3)));
}

#[test]
fn the_data_folder_of_every_format_version_opens_whole() {
    if std::env::var_os("ANNALS_TEST_WRITE_FORMAT").is_some() && !folder_of(FORMAT_VERSION).exists() {
        write(&folder_of(FORMAT_VERSION));
    }
    for version in 1..=FORMAT_VERSION {
        for with_index in [true, false] {
            let copy = TempDir::new().unwrap();
            copy_folder(&folder_of(version), copy.path());
            if !with_index {
                fs::remove_dir_all(copy.path().join("index")).unwrap();
            }
            check(&Store::open(copy.path()).unwrap());
        }
    }
}

#[test]
fn a_newer_format_is_refused_by_its_number() {
    let folder = TempDir::new().unwrap();
    write(folder.path());
    let segment = files_ending(folder.path(), ".log").pop().unwrap();
    let mut bytes = fs::read(&segment).unwrap();
    bytes[8] += 1;
    let checksum = crc32fast::hash(&bytes[..76]);
    bytes[76..80].copy_from_slice(&checksum.to_le_bytes());
    fs::write(segment, bytes).unwrap();
    let opened = Store::open(folder.path());
    assert!(
        matches!(opened, Err(OpenError::Storage(StorageError::UnknownFormat { found, .. })) if found == FORMAT_VERSION + 1)
    );
}
