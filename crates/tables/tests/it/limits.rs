use annals_tables::{MAX_COLUMNS, MAX_ROW_BYTES, Options, Table, TableError};

use crate::support::{assert_mentions, csv, file};

#[test]
fn a_row_over_the_limit_is_refused_with_the_limit() {
    let long = "x".repeat(MAX_ROW_BYTES);
    let sample = csv(format!("a,b\n1,\"x\n{long}\"\n")).with(|o| o.separator = Some(b','));
    assert_mentions(&sample.error(), &["line 2", "32 MiB"]);
    assert_mentions(&file("a.json", format!("[\n{{\"a\":\"{long}\"}}]")).error(), &["line 2", "32 MiB"]);
}

#[test]
fn the_widest_table_is_read_and_a_wider_one_refused() {
    let table = |width| csv(format!("{}\n{}\n", vec!["a"; width].join(";"), vec!["1"; width].join(";")));
    assert!(table(MAX_COLUMNS).rows()[0].ends_with(r#""a_16384":1}"#));
    assert_mentions(&table(MAX_COLUMNS + 1).error(), &["16384 columns"]);
    let ever_new_keys: String = (0..=MAX_COLUMNS).map(|key| format!("{{\"{key}\":1}}\n")).collect();
    assert_mentions(&file("a.jsonl", ever_new_keys).error(), &["line 16385", "16384 columns"]);
}

#[test]
fn progress_rises_to_the_total() {
    let sample = csv("a,b\n".to_owned() + &"1,some text to fill the file\n".repeat(10_000));
    let mut reports = Vec::new();
    Table::open(&sample.path, &sample.options, &mut |done, total| reports.push((done, total))).unwrap();
    let size = sample.path.metadata().unwrap().len();
    assert!(reports.is_sorted() && reports[0].0 < size);
    assert_eq!(reports.last(), Some(&(size, size)));
}

#[test]
fn what_cannot_be_read_twice_is_refused() {
    let opened = Table::open(&std::env::temp_dir(), &Options::default(), &mut |_, _| {});
    assert!(matches!(opened, Err(TableError::NotAFile)));
}
