use std::fs;
use std::path::Path;

use annals_tables::{Cell, Format, TableError};
use serde_json::{Map, Value};

use crate::support::{assert_mentions, csv, file};

const CLEAN: [&str; 2] = [r#"{"id":1,"name":"Zoë"}"#, r#"{"id":2,"name":"a, b"}"#];

#[test]
fn every_usual_way_of_saving_gives_the_same_rows() {
    for text in [
        "id,name\n1,Zoë\n2,\"a, b\"\n",
        "\u{feff}id,name\r\n1,Zoë\r\n2,\"a, b\"",
        "id,name\r1,Zoë\r2,\"a, b\"\r",
        "id;name\n1;Zoë\n2;a, b\n",
        "id\tname\n1\tZoë\n2\ta, b\n",
        "id|name\n1|Zoë\n2|a, b\n",
        "sep=:\nid:name\n1:Zoë\n2:a, b\n",
        "\"id\";\"name\"\n\"1\";\"Zoë\"\n\"2\";\"a, b\"\n",
        "id, name\n1, Zoë\n2, \"a, b\"\n",
        "\n\nid,name\n\n1,Zoë\n,\n  \n2,\"a, b\"\n,,,\n",
        "id,name,\n1,Zoë,\n2,\"a, b\",\n",
        "id,name\n1,Zoë,\n2,\"a, b\",\n",
        "id,name\n1,Zoë\n\u{feff}\"ID\",Name\n2,\"a, b\"\n",
    ] {
        assert_eq!(csv(text).rows(), CLEAN, "{text:?}");
    }
}

#[test]
fn the_format_comes_from_the_option_or_the_extension_in_any_case() {
    assert_eq!(file("A.NDJSON", "{\"a\":1}").rows(), [r#"{"a":1}"#]);
    assert_eq!(file("a.txt", "a;b\n1;2").rows(), [r#"{"a":1,"b":2}"#]);
    assert_eq!(file("a.log", "{\"a\":1}").with(|o| o.format = Some(Format::Jsonl)).rows(), [r#"{"a":1}"#]);
    assert_mentions(&file("a.xls", "x").error(), &[".xls", "CSV or xlsx"]);
    assert_mentions(&"yaml".parse::<Format>().unwrap_err().to_string(), &["yaml", "jsonl"]);
}

#[test]
fn quoted_line_breaks_and_doubled_quotes_are_exact() {
    let sample = csv("\u{feff}id,note\r\n1,\"two\r\n\r\nlines\"\r\n2,\"say \"\"hi\"\"\"\r\n3, 5\" nail \r\n");
    let notes = [r#""two\r\n\r\nlines""#, r#""say \"hi\"""#, r#"" 5\" nail ""#];
    assert_eq!(sample.rows(), [1, 2, 3].map(|id| format!(r#"{{"id":{id},"note":{}}}"#, notes[id - 1])));
    assert_eq!(sample.map(|_, row| Ok(row.line())), [Ok(2), Ok(5), Ok(6)]);
}

#[test]
fn an_unclosed_quote_is_refused_where_it_opens() {
    for text in ["a,b\n1,x\n2,\"open\n3,y\n", "a,b\n1,x\n2,\"open\n3,\"y\"\n4,z\n"] {
        assert_mentions(&csv(text).error(), &["line 3", "field 2", "not closed"]);
    }
}

#[test]
fn text_after_a_closing_quote_is_a_bad_row_except_between_tabs() {
    let rows = csv("a,b\n1,\"Hi\" she said\n2,x\n").rows();
    assert_mentions(&rows[0], &["line 2, column \"b\"", "closing quote"]);
    assert_eq!(rows[1], r#"{"a":2,"b":"x"}"#);
    assert_eq!(csv("a\tb\n1\t\"Hi\" she said\n").rows(), [r#"{"a":1,"b":"\"Hi\" she said"}"#]);
}

#[test]
fn a_row_of_the_wrong_width_is_bad_and_does_not_affect_types() {
    let sample = csv("a,b,c\n1,2,3\nx,y,z,w\r\nx,y\n4,5,6\n7,8,9,\n");
    let rows = sample.rows();
    assert_eq!([&rows[0], &rows[3]], [r#"{"a":1,"b":2,"c":3}"#, r#"{"a":4,"b":5,"c":6}"#]);
    assert_mentions(&rows[1], &["line 3:", "4 fields", "has 3"]);
    assert_mentions(&rows[2], &["line 4, column \"c\"", "--allow-short-rows"]);
    let inputs: Vec<_> = sample.bad_rows().into_iter().map(|bad| bad.input).collect();
    assert_eq!(inputs, ["x,y,z,w", "x,y", "7,8,9,"]);
}

#[test]
fn short_rows_end_in_nulls_when_allowed() {
    let sample = csv("a,b\n1\n2,3\n").with(|o| o.allow_short_rows = true);
    assert_eq!(sample.rows(), [r#"{"a":1,"b":null}"#, r#"{"a":2,"b":3}"#]);
}

#[test]
fn utf_16_is_read_by_its_mark_and_other_encodings_by_name() {
    let text = "id\tname\n1\tZoë\n2\ta, b\n";
    let marked = format!("\u{feff}{text}");
    let little = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    assert_eq!(csv(little(&marked)).rows(), CLEAN);
    assert_eq!(csv(marked.encode_utf16().flat_map(u16::to_be_bytes).collect::<Vec<_>>()).rows(), CLEAN);
    assert_eq!(csv(little(text)).with(|o| o.encoding = Some("utf-16le".into())).rows(), CLEAN);
    assert_mentions(&csv(little(text)).error(), &["line 1", "--encoding"]);
    assert_eq!(csv(b"id;name\n1;Zo\xeb\n2;a, b").with(|o| o.encoding = Some("latin1".into())).rows(), CLEAN);
}

#[test]
fn invalid_bytes_are_never_replaced() {
    assert_mentions(&csv(b"id,name\n1,x\n2,Zo\xeb\n").error(), &["line 3", "UTF-8", "--encoding"]);
    assert_mentions(&csv(b"\xef\xbb\xbfa\n\xeb\n").error(), &["line 2", "--encoding"]);
    assert_mentions(&csv(b"\xff\xfea\0\n\0\0\xd8b\0").error(), &["line 2", "UTF-16LE"]);
    assert_mentions(&csv("a").with(|o| o.encoding = Some("klingon".into())).error(), &["klingon"]);
    assert_eq!(csv("a\n\u{fffd}\n").rows(), ["{\"a\":\"\u{fffd}\"}"]);
}

#[test]
fn rows_can_be_read_again_until_the_file_changes() {
    let sample = csv("a\n1\n");
    let table = sample.open().unwrap();
    let read = || table.each_row(|_| Ok::<_, TableError>(()));
    assert!(read().is_ok() && read().is_ok());
    fs::write(&sample.path, "a\n1\n2\n").unwrap();
    assert!(matches!(read(), Err(TableError::Changed)));
}

#[test]
fn csv_spectrum_reads_as_its_authors_expect() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/data/etl/csv-spectrum");
    let Ok(entries) = fs::read_dir(root.join("csvs")) else {
        println!("left out: csv-spectrum is not at {}", root.display());
        return;
    };
    for path in entries.map(|entry| entry.unwrap().path()) {
        let json = root.join("json").join(path.file_name().unwrap()).with_extension("json");
        let expected: Vec<Map<_, _>> = serde_json::from_slice(&fs::read(json).unwrap()).unwrap();
        // The suite has no types: every value is a string.
        let as_text = |cell: Cell<'_>| match cell {
            Cell::Text(text) | Cell::Number(text) => Value::from(text),
            Cell::Null => Value::from(""),
            other => panic!("unexpected {other:?}"),
        };
        let rows = csv(fs::read(&path).unwrap())
            .map(|_, row| Ok(row.cells().map(|(name, cell)| (name.to_owned(), as_text(cell))).collect()));
        assert_eq!(rows, expected.into_iter().map(Ok).collect::<Vec<_>>(), "{}", path.display());
    }
}
