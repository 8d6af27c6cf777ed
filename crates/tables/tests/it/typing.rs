use annals_tables::Decimal;

use crate::support::{assert_mentions, csv};

/// The JSON of each value of a one-column file, joined by spaces.
fn column(values: &[&str]) -> String {
    let text: String = values.iter().map(|value| format!("x;{value}\n")).collect();
    let rows = csv(format!("k;v\n{text}")).rows();
    rows.iter().map(|row| &row[r#"{"k":"x","v":"#.len()..row.len() - 1]).collect::<Vec<_>>().join(" ")
}

#[test]
fn numbers_keep_their_digits() {
    let long = "123456789012345678901234567890";
    assert_eq!(column(&["35.0", long, "-0.50", "1.5E+3"]), format!("35.0 {long} -0.50 1.5E+3"));
    assert_eq!(column(&[" 7 ", ".5", "\u{2212}2", "0", ""]), "7 0.5 -2 0 null");
}

#[test]
fn one_code_or_word_makes_the_whole_column_text() {
    for odd in ["00417", "+4930123", "about 5", "1.2.3", "612 345 678", "(1)", "2-", "12e999", "true"] {
        assert_eq!(column(&["12", odd]), format!("\"12\" \"{odd}\""));
    }
    assert_eq!(column(&["1.5", "2,5"]), r#""1.5" "2,5""#);
    assert_eq!(csv("k,ip\nx,192.168.100.200").rows(), [r#"{"k":"x","ip":"192.168.100.200"}"#]);
}

#[test]
fn missing_markers_stay_text_among_numbers_and_booleans() {
    assert_eq!(column(&["NA", "1", "n/a", "NaN", "-", "null"]), r#""NA" 1 "n/a" "NaN" "-" "null""#);
    assert_eq!(column(&["TRUE", "false", "NA", ""]), r#"true false "NA" null"#);
}

#[test]
fn a_column_shows_its_own_decimal_mark() {
    assert_eq!(column(&["1,234", "12,5"]), "1.234 12.5");
    assert_eq!(column(&["1,234", "1,234.5"]), "1234 1234.5");
    assert_eq!(column(&["1.234", "1.234.567,80"]), "1234 1234567.80");
    assert_eq!(column(&["1,234", "1,234,567"]), "1234 1234567");
    assert_eq!(column(&["1\u{a0}234", "1 234,5", "0,125"]), "1234 1234.5 0.125");
    assert_eq!(column(&["1'234.50"]), "1234.50");
}

#[test]
fn ledger_negatives_are_numbers_among_amounts() {
    assert_eq!(column(&["(1,234.50)", "20-", "3.5"]), "-1234.50 -20 3.5");
}

#[test]
fn other_columns_settle_a_doubtful_one() {
    assert_eq!(csv("a;b\n1.234;2,5\n").rows(), [r#"{"a":1234,"b":2.5}"#]);
    assert_eq!(csv("a;b\n1,234;2.5\n").rows(), [r#"{"a":1234,"b":2.5}"#]);
    assert_eq!(csv("a,b\n1.234,x\n").rows(), [r#"{"a":1.234,"b":"x"}"#]);
}

#[test]
fn a_mark_that_nothing_settles_needs_the_option() {
    for text in [
        "k,v\nx,7\nx,\"1,234\"\n",
        "k;v\nx;7\nx;1.234\n",
        "k,v\n1,1\n\"1,2\",1.234\n",
        "a;b;v\n1;1;1\n1.5;1,5;1,234\n",
    ] {
        assert_mentions(&csv(text).error(), &["line 3", "column \"v\"", "234", "--decimal"]);
    }
    let read = |mark| csv("k;v\n7;1,234\n").with(|o| o.decimal = Some(mark)).rows();
    assert_eq!(read(Decimal::Point), [r#"{"k":7,"v":1234}"#]);
    assert_eq!(read(Decimal::Comma), [r#"{"k":7,"v":1.234}"#]);
}

#[test]
fn text_for_names_is_trimmed_and_never_empty() {
    let sample = csv("a;b;c;d\n x ;1.234,5; ;31.01.2024\n");
    let texts = sample.map(|table, row| {
        Ok(["a", "b", "c", "d"]
            .map(|name| row.text(table.column(name).unwrap()).unwrap_or("none").to_owned()))
    });
    assert_eq!(texts[0].as_ref().unwrap(), &["x", "1234.5", "none", "31.01.2024"]);
}

#[test]
fn addresses_stay_text_beside_decimal_commas() {
    assert_eq!(csv("ip;amount\n192.168.100.200;1,5\n").rows(), [r#"{"ip":"192.168.100.200","amount":1.5}"#]);
}
