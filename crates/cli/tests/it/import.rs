//! `annals import`. How files are read is tested in `annals-tables`; this is what becomes of their rows.

use std::collections::HashSet;
use std::fmt::Write;

use serde_json::{Value, json};

use crate::server::{Server, assert_says, each, json_lines, receipt_log};

pub const RECEIPT_TEMPLATES: &[&str] = &[
    "--stream",
    "{case:concept:name}",
    "--type",
    "{concept:name}",
    "--time",
    "{time:timestamp}",
    "--correlation",
    "{case:concept:name}",
];
const UNTIMED: &[&str] = &["--stream", "case-{Case ID}", "--type", "{Activity}"];
const TIMED: &[&str] = &["--stream", "case-{Case ID}", "--type", "{Activity}", "--time", "{When}"];

/// Writes and imports a file. Returns how many rows were appended, known and rejected.
fn import(server: &Server, name: &str, contents: &str, options: &[&[&str]]) -> [u64; 3] {
    server.write_file(name, contents);
    let summary = server.run_json(&[&["import", name], &options.concat()[..]].concat()).remove(0);
    ["appended", "known", "rejected"].map(|key| summary[key].as_u64().unwrap())
}

fn refusal(server: &Server, contents: &str, options: &[&str]) -> String {
    server.write_file("log.csv", contents);
    server.fail(&[&["import", "log.csv"], options].concat())
}

#[test]
fn a_real_log_imports_whole_in_file_order_and_only_once() {
    let Some(log) = receipt_log() else { return };
    let (server, contents) = (Server::start(), std::fs::read_to_string(log).unwrap());
    assert_eq!(import(&server, "log.csv", &contents, &[RECEIPT_TEMPLATES]), [8577, 0, 0]);
    assert_eq!(import(&server, "again.csv", &contents, &[RECEIPT_TEMPLATES]), [0, 8577, 0]);

    let events = server.events("/v1/events");
    assert_eq!(events.iter().map(|event| &event["stream"]).collect::<HashSet<_>>().len(), 1434);
    let tasks = contents.lines().skip(1).map(|line| line.split(',').nth(9).unwrap());
    assert!(events.iter().map(|event| event["data"]["concept:instance"].as_str().unwrap()).eq(tasks));
}

#[test]
fn a_file_as_people_save_it_gives_the_same_events_as_a_clean_one() {
    let clean = "Case ID,Activity,When,Amount,Zip,Country\n1,Opened,2024-01-31T10:00:00Z,12.5,00417,NA\n1,Closed,2024-02-01T00:00:00Z,1000.25,12345,NO\n";
    let saved = "\u{feff}Cases, exported;;;;;\r\n\r\nCase ID;Activity;When;Amount;Zip;Country\r\n1;Opened;31.01.2024 11:00;12,5;00417;NA\r\n;;;;;\r\n\
        CASE ID;ACTIVITY;WHEN;AMOUNT;ZIP;COUNTRY\r\n1;Closed;01.02.2024 01:00;1.000,25;12345;NO\r\n";
    let lines = r#"{"Case ID": 1, "Activity": "Opened", "When": "2024-01-31 10:00", "Amount": 12.5, "Zip": "00417", "Country": "NA"}
        {"Case ID": 1, "Activity": "Closed", "When": "1 Feb 2024", "Amount": 1000.25, "Zip": "12345", "Country": "NO"}"#;
    let files: [(_, _, &[&str]); 4] = [
        ("clean.csv", clean, &[]),
        ("saved.csv", saved, &["--zone", "Europe/Oslo"]),
        ("tabs.tsv", &clean.replace(',', "\t"), &[]),
        ("lines.jsonl", lines, &[]),
    ];
    let mut ids = HashSet::new();
    for (name, contents, options) in files {
        let server = Server::start();
        assert_eq!(import(&server, name, contents, &[TIMED, options]), [2, 0, 0]);
        let mut events = server.events("/v1/streams/case-1");
        assert_eq!(each(&events, "time"), json!(["2024-01-31T10:00:00Z", "2024-02-01T00:00:00Z"]), "{name}");
        assert!(events[0]["data"].as_object_mut().unwrap().remove("When").is_some());
        assert_eq!(
            events[0]["data"],
            json!({"Case ID": 1, "Activity": "Opened", "Amount": 12.5, "Zip": "00417", "Country": "NA"})
        );
        assert_eq!(
            (&events[1]["data"]["Amount"], &events[1]["data"]["Zip"]),
            (&json!(1000.25), &json!("12345"))
        );
        ids.insert(events[0]["id"].to_string());
    }
    // A later build must make the same id, or it would import old files a second time.
    assert_eq!(ids, HashSet::from([r#""da4345dd-96a0-8740-8413-e6a383195867""#.to_owned()]));
}

#[test]
fn a_workbook_imports_with_its_date_cells() {
    let (server, mut workbook) = (Server::start(), rust_xlsxwriter::Workbook::new());
    let sheet = workbook.add_worksheet();
    sheet.write(0, 0, "Cases").unwrap().write_row(2, 0, ["case id", "activity", "when"]).unwrap();
    let when = rust_xlsxwriter::ExcelDateTime::parse_from_str("2024-02-01 10:30").unwrap();
    let as_date = rust_xlsxwriter::Format::new().set_num_format("dd/mm/yyyy hh:mm");
    sheet
        .write(3, 0, 7)
        .unwrap()
        .write(3, 1, "Opened")
        .unwrap()
        .write_with_format(3, 2, when, &as_date)
        .unwrap();
    server.write_file("log.xlsx", workbook.save_to_buffer().unwrap());
    server.run(&[&["import", "log.xlsx", "--zone", "-05:00"], TIMED].concat());
    assert_eq!(each(&server.events("/v1/streams/case-7"), "time"), json!(["2024-02-01T15:30:00Z"]));
}

#[test]
fn templates_join_columns_and_leave_out_empty_ids_and_tags() {
    let server = Server::start();
    let options = [
        "--stream",
        "a",
        "--type",
        "Row {{{n}}}",
        "--time",
        "{day} {clock}",
        "--correlation",
        "{order}",
        "--tag",
        "order:{order}",
    ];
    import(
        &server,
        "log.csv",
        "n,day,clock,order\n1,01/02/2024,10:00,7.0\n2,13/02/2024,11:00,\n",
        &[&options],
    );
    let events = server.events("/v1/streams/a");
    assert_eq!(each(&events, "type"), json!(["Row {1}", "Row {2}"]));
    assert_eq!(each(&events, "time"), json!(["2024-02-01T10:00:00Z", "2024-02-13T11:00:00Z"]));
    assert_eq!(
        (each(&events, "correlation"), each(&events, "tags")),
        (json!(["7", null]), json!([["order:7"], null]))
    );
}

#[test]
fn what_cannot_be_read_for_sure_names_the_option_that_settles_it() {
    let server = Server::start();
    let ambiguous = "Case ID,Activity,When\n1,A,01/02/2024\n";
    assert_says(&refusal(&server, ambiguous, TIMED), &["log.csv", "01/02/2024", "--date-order"]);
    assert_says(&refusal(&server, "Case,Activity\n1,A\n", UNTIMED), &["Case ID", "Activity"]);
    assert_says(&refusal(&server, ambiguous, &[]), &["--stream"]);
    import(&server, "log.csv", ambiguous, &[TIMED, &["--date-order", "mdy"]]);
    assert_eq!(each(&server.events("/v1/events"), "time"), json!(["2024-01-02T00:00:00Z"]));
}

#[test]
fn a_bad_row_stops_everything_unless_a_file_collects_it() {
    let server = Server::start();
    let bad = "Case ID,Activity,When\n1,A,2024-01-01\n1,B,soon\n,C,2024-01-03\n1,$metadata,2024-01-04\n1,E,2024-01-05\n";
    let words =
        ["3 bad rows", "--errors", r#"line 3, column "When""#, r#"line 4, column "Case ID""#, "line 5"];
    assert_says(&refusal(&server, bad, TIMED), &words);
    assert_eq!(server.events("/v1/events?system=true").len(), 1);
    assert_says(&refusal(&server, bad, &[TIMED, &["--errors", "./log.csv"]].concat()), &["overwrite"]);

    assert_eq!(import(&server, "log.csv", bad, &[TIMED, &["--errors", "bad.jsonl"]]), [2, 0, 3]);
    let rejected = json_lines(&std::fs::read(server.folder.path().join("bad.jsonl")).unwrap());
    assert_eq!((each(&rejected, "line"), &rejected[0]["input"]), (json!([3, 4, 5]), &json!("1,B,soon")));
    let fixed = bad.replace("soon", "2024-01-02").replace("\n,C", "\n2,C").replace("$metadata", "D");
    assert_eq!(import(&server, "log.csv", &fixed, &[TIMED]), [3, 2, 0]);
}

#[test]
fn a_row_for_a_tombstoned_stream_is_a_bad_row() {
    let server = Server::start();
    server.send("DELETE", "/v1/streams/case-2?tombstone=true", &[], "");
    let contents = "Case ID,Activity,When\n1,A,2024-01-01\n2,A,2024-01-01\n3,A,2024-01-01\n";
    assert_says(
        &refusal(&server, contents, TIMED),
        &["line 3", "case-2", "for good", "nothing was appended"],
    );
    assert_eq!(server.events("/v1/events"), [] as [Value; 0]);
    assert_eq!(import(&server, "log.csv", contents, &[TIMED, &["--errors", "bad.csv"]]), [2, 0, 1]);
}

#[test]
fn identical_rows_are_separate_events_and_importing_them_again_adds_none() {
    for options in [TIMED, UNTIMED] {
        let server = Server::start();
        let contents = format!("Case ID,Activity,When\n{}", "1,Same,2024-01-01\n".repeat(300));
        assert_eq!(import(&server, "log.csv", &contents, &[options]), [300, 0, 0]);
        assert_eq!(import(&server, "renamed.csv", &contents, &[options]), [0, 300, 0]);
        assert_eq!(
            import(&server, "renamed.csv", &(contents + "2,New,2024-01-02\n"), &[options]),
            [1, 300, 0]
        );
    }
}

#[test]
fn equal_rows_without_times_are_never_dropped_or_doubled_on_a_guess() {
    let server = Server::start();
    let file = |rows: &str| format!("Case ID,Activity\n{}", rows.replace(' ', "\n"));
    assert_eq!(import(&server, "monday.csv", &file("1,Deposit 2,Deposit"), &[UNTIMED]), [2, 0, 0]);
    assert_eq!(import(&server, "log.csv", &file("1,Deposit , 3,Deposit"), &[UNTIMED]), [2, 0, 0]);
    assert_eq!(import(&server, "log.csv", &file("1,Deposit 4,Deposit 3,Deposit"), &[UNTIMED]), [1, 2, 0]);

    assert_says(
        &refusal(&server, &file("5,Deposit 1,Deposit"), UNTIMED),
        &["--overlap skip", "--overlap add"],
    );
    assert_eq!(
        import(&server, "log.csv", &file("5,Deposit 1,Deposit"), &[UNTIMED, &["--overlap", "skip"]]),
        [1, 1, 0]
    );
    assert_eq!(
        import(&server, "log.csv", &file("6,Deposit 5,Deposit"), &[UNTIMED, &["--overlap", "add"]]),
        [2, 0, 0]
    );
    assert_eq!(import(&server, "log.csv", &file("7,Deposit"), &[UNTIMED]), [1, 0, 0]);
}

#[test]
fn an_interrupted_import_carries_on_with_no_duplicates() {
    const ROWS: u64 = 250_000;

    let mut server = Server::start();
    let mut contents = "Case ID,Activity\n".to_owned();
    // Each row comes twice, far apart.
    (0..ROWS).for_each(|n| writeln!(contents, "{},Step {}", n % 500, n % (ROWS / 2)).unwrap());
    server.write_file("log.csv", &contents);

    let mut first_events = server.subscribe("/v1/events", &[]).filter(|message| message.name.is_empty());
    let mut importing = server.command(&[&["import", "log.csv"], UNTIMED].concat()).spawn().unwrap();
    first_events.next().unwrap();
    assert!(server.restart(&[]));
    assert!(!importing.wait().unwrap().success());

    let [appended, known, _] = import(&server, "log.csv", &contents, &[UNTIMED]);
    assert!(appended > 0 && known > 0 && appended + known == ROWS, "{appended} and {known}");
    let events = server.events("/v1/events");
    assert!(
        events
            .iter()
            .map(|event| event["type"].clone())
            .eq((0..ROWS).map(|n| json!(format!("Step {}", n % (ROWS / 2)))))
    );
}

#[test]
fn a_row_is_known_again_though_other_rows_change_its_columns_types() {
    let server = Server::start();
    let first = "Case ID;Activity;When;Amount;Paid\n1;A;2024-01-01;1,50;TRUE\n";
    assert_eq!(import(&server, "log.csv", first, &[TIMED]), [1, 0, 0]);
    assert_eq!(
        import(&server, "log.csv", &format!("{first}2;A;2024-01-01;pending;maybe\n"), &[TIMED]),
        [1, 1, 0]
    );
    assert_eq!(import(&server, "log.csv", &first.replace("1,50", "1,5"), &[TIMED]), [0, 1, 0]);
    assert_eq!(import(&server, "log.csv", &first.replace("1,50", "15"), &[TIMED]), [1, 0, 0]);
}

#[test]
fn an_imported_link_never_finds_another_event() {
    let old = Server::start();
    old.append("order-1", &["Placed", "Paid", "Shipped"]);
    old.append("order-2", &["Placed"]);
    // 1@order-1, 0@order-2 and 0@gone
    let links =
        ["MUBvcmRlci0x", "MEBvcmRlci0y", "MEBnb25l"].map(|data| json!({"type": "$>", "data_base64": data}));
    old.post("/v1/streams/picks", json!({ "events": links })).ok();
    let picks = |server: &Server| each(&server.events("/v1/streams/picks"), "type");

    let whole = Server::start();
    whole.write_file("all.jsonl", old.run(&["export"]));
    whole.run(&["import", "all.jsonl"]);
    assert_eq!(picks(&whole), json!(["Paid", "Placed"]));

    // Without its first event, revision 1 of order-1 would be Shipped.
    let part = Server::start();
    let first = old.events("/v1/streams/order-1")[0]["position"].to_string();
    part.write_file("later.jsonl", old.run(&["export", "--after", &first]));
    assert_says(
        &part.fail(&["import", "later.jsonl"]),
        &["line 4", "revision 1 of order-1", "not the same event"],
    );
    assert_eq!(picks(&part), json!(["Placed"]));
}
