use crate::support::{assert_mentions, file};

#[test]
fn arrays_lines_and_concatenated_objects_give_the_same_rows_under_either_extension() {
    for text in [
        r#"[{"a":1,"b":{"c":[1,"x ]\\\" "]}},{"a":2}]"#,
        "\u{feff}[\r\n {\"a\": 1,\r\n  \"b\": {\r\n \"c\": [1, \"x ]\\\\\\\" \"]}},\r\n {\"a\": 2}\r\n]\r\n",
        "{\"a\":1,\"b\":{\"c\": [1, \"x ]\\\\\\\" \"]}}\r\n\r\n{\"a\":2}",
        "{\n\"a\":1,\"b\":{\"c\":[1,\"x ]\\\\\\\" \"]}\n}{\n\"a\":2}\n",
    ] {
        for name in ["a.json", "a.jsonl"] {
            let expected = [r#"{"a":1,"b":{"c":[1,"x ]\\\" "]}}"#, r#"{"a":2}"#];
            assert_eq!(file(name, text).rows(), expected, "{name}: {text}");
        }
    }
    assert_eq!(file("a.json", r#"{"a":1}{"a":2}"#).rows(), [r#"{"a":1}"#, r#"{"a":2}"#]);
    assert!(file("a.json", " [ ] ").open().unwrap().is_empty());
}

#[test]
fn values_keep_their_types_and_digits() {
    let row =
        r#"{"id":"007","n":"12","big":123456789012345678901234567890,"f":1.50,"t":true,"z":null,"e":""}"#;
    assert_eq!(file("a.jsonl", row).rows(), [row]);
    assert_eq!(file("a.jsonl", r#"{"\u00e9":"\u00e9\n"}"#).rows(), [r#"{"é":"é\n"}"#]);
}

#[test]
fn each_row_has_only_its_own_keys_in_its_own_order() {
    let rows = [r#"{"a":1,"b":2}"#, r#"{"c":3,"a":4}"#, "{}"];
    let sample = file("a.jsonl", rows.join("\n"));
    assert_eq!(sample.rows(), rows);
    assert_eq!(sample.open().unwrap().columns(), ["a", "b", "c"]);
    let has_b = sample.map(|table, row| Ok(row.text(table.column("b").unwrap()).is_some()));
    assert_eq!(has_b, [Ok(true), Ok(false), Ok(false)]);
}

#[test]
fn a_malformed_line_is_one_bad_row() {
    for name in ["a.jsonl", "a.json"] {
        let sample =
            file(name, "{\"a\":1}\n{\"x\":1,\"a\":\"cut\n[1]\n{\"a\":1,\"a\":2}\n{\"a\":1}}\n{\"a\":5}\n");
        let bad = sample.bad_rows();
        assert_eq!(bad.iter().map(|bad| bad.line).collect::<Vec<_>>(), [2, 3, 4, 5]);
        assert_eq!(bad[0].input, "{\"x\":1,\"a\":\"cut");
        assert_mentions(&bad[2].reason, &["\"a\"", "twice"]);
        assert_eq!(sample.rows()[5], r#"{"a":5}"#);
        assert_eq!(sample.open().unwrap().columns(), ["a"]);
    }
}

#[test]
fn a_bad_element_of_an_array_is_one_bad_row() {
    let rows = file("a.json", "[\n7,\n{\n\"a\": NaN\n},\n{\"a\": 1}]").rows();
    assert_mentions(&rows[0], &["line 2", "not a JSON object"]);
    assert_mentions(&rows[1], &["line 3", "of line 4"]);
    assert_eq!(rows[2], r#"{"a":1}"#);
}

#[test]
fn a_broken_array_is_refused_whole() {
    for text in ["[{\"a\":1},\n{\"a\":", "[{\"a\":1},\n", "[{\"a\":1}]\nx", "[\n{\"a\":1},\"b\":2}]"] {
        assert_mentions(&file("a.json", text).error(), &["line 2"]);
    }
    assert_mentions(&file("a.json", b"[{\n\"a\":\"\xe9\"}]").error(), &["line 2", "--encoding"]);
}

#[test]
fn times_come_from_strings_and_numbers() {
    let sample = file("a.jsonl", "{\"at\":\"01/02/2024\"}\n{\"at\":1706711400}\n{\"at\":\"13/02/2024\"}");
    assert_eq!(sample.times(), ["2024-02-01T00:00:00Z", "2024-01-31T14:30:00Z", "2024-02-13T00:00:00Z"]);
}
