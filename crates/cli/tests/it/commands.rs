//! `annals append`, `read` and `export`.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::sync::mpsc;
use std::thread;

use serde_json::{Value, json};

use crate::server::{PATIENCE, Server, annals, assert_says, each, failure};

#[test]
fn append_and_read_take_their_options() {
    let server = Server::start();
    let placed = ["append", "order-1", "OrderPlaced", r#"{"total": 40.10}"#, "--expected", "none"];
    assert_eq!(server.run_json(&placed), [json!({"revision": 0, "position": 2})]);
    assert_says(&server.fail(&placed), &["order-1", "revision 0"]);
    server.write_file("data.json", "{\n\"n\": 1}");
    server.run(&[
        "append",
        "order-1",
        "Paid",
        "@data.json",
        "--expected",
        "0",
        "--tag",
        "t",
        "--time",
        "2020-01-02 03:04",
        "--correlation",
        "c",
    ]);

    assert_says(&server.run(&["read", "order-1"]), &[r#""data":{"total": 40.10}"#]);
    let types = |arguments: &[&str]| each(&server.run_json(&[&["read"], arguments].concat()), "type");
    assert_eq!(types(&["order-1", "--backwards"]), json!(["Paid", "OrderPlaced"]));
    assert_eq!(types(&["--tag", "t", "--correlation", "c", "--until", "2020-01-02T03:05Z"]), json!(["Paid"]));
    assert_eq!(types(&["--as-of", "2020-01-02T10:00Z"]), json!([]));
    assert_eq!(types(&["$ce-order", "--after", "0"]), json!(["Paid"]));
}

#[test]
fn a_failure_is_one_message_with_its_remedy() {
    let server = Server::start();
    assert_says(&server.fail(&["read", "missing"]), &["missing", "does not exist"]);
    assert_says(&server.fail(&["append", "a", "T", "{total: 40}"]), &["not JSON"]);
    assert_says(&server.fail(&["append", "a", "T", "--expected", "new"]), &["none, exists or any"]);
    let address = server.address.clone();
    drop(server);
    assert_says(&failure(annals().args(["read", "--url", &address])), &[&address, "annals serve"]);
}

#[test]
fn what_users_wrote_stays_text_in_a_table_and_in_csv() {
    let server = Server::start();
    server.run(&["append", "=SUM(A1)", "Red\x1b[31m", "-5"]);
    let table = server.run(&["read", "--format", "table"]);
    assert_says(&table, &["POSITION", "=SUM(A1)", r"Red\u{1b}[31m"]);
    assert!(!table.contains('\x1b'));
    assert_says(&server.run(&["read", "--format", "csv"]), &["stream,revision,", "\n'=SUM(A1),0,2,", ",-5,"]);
}

#[test]
fn follow_prints_each_event_as_it_comes_in_every_format() {
    let server = Server::start();
    for format in ["json", "csv", "table"] {
        server.append(format, &["Old"]);
        let mut command = server.command(&["read", format, "--follow", "--limit", "2", "--format", format]);
        let mut follower = command.stdout(Stdio::piped()).spawn().unwrap();
        let (sender, lines) = mpsc::channel();
        let printed = BufReader::new(follower.stdout.take().unwrap()).lines();
        thread::spawn(move || printed.map(Result::unwrap).try_for_each(|line| sender.send(line)));
        let wait_for = |word| while !lines.recv_timeout(PATIENCE).unwrap().contains(word) {};
        wait_for("Old");
        server.append(format, &["New"]);
        wait_for("New");
        assert!(follower.wait().unwrap().success());
    }
}

#[test]
fn an_export_imports_into_another_store_unchanged_and_into_its_own_not_at_all() {
    let (from, to) = (Server::start(), Server::start());
    let body = r#"{"events": [
        {"type": "A", "data": {"n": 1.10, "zip": "00417"}, "metadata": {"m": 1}, "tags": ["t"], "correlation": "c", "causation": "d", "time": "1969-01-01T00:00:00.000000001Z"},
        {"type": "B", "data_base64": "AP8=", "metadata_base64": "/w=="}, {"type": "C", "data": null}, {"type": "D", "data": " text "}]}"#;
    from.send("POST", "/v1/streams/order-1", &[], body).ok();
    from.append("order-2", &["Many"; 300]);
    from.append("cart-1", &["Other"]);
    let file = from.folder.path().join("orders.jsonl").display().to_string();
    assert_eq!(from.run_json(&["export", "--category", "order", "--to", &file])[0]["events"], 304);

    assert_eq!(to.run_json(&["import", &file]), [json!({"appended": 304, "known": 0, "rejected": 0})]);
    let without_recorded = |server: &Server| {
        let mut events = server.events("/v1/events?category=order");
        events.iter_mut().for_each(|event| event["recorded"] = Value::Null);
        events
    };
    assert_eq!(without_recorded(&to), without_recorded(&from));
    assert_says(to.get("/v1/streams/order-1").text(), &["1.10"]);
    for server in [&from, &to] {
        assert_eq!(
            server.run_json(&["import", &file]),
            [json!({"appended": 0, "known": 304, "rejected": 0})]
        );
    }
}

#[test]
fn an_export_keeps_repeated_ids_and_does_not_half_restore_a_deleted_stream() {
    let (from, to) = (Server::start(), Server::start());
    let id = uuid::Uuid::new_v4().to_string();
    from.run(&["append", "a", "First", "--id", &id]);
    from.run(&["append", "a", "Second", "--id", &id, "--expected", "0"]);
    from.append("a", &["Many"; 50]);
    let file = from.folder.path().join("a.jsonl").display().to_string();
    from.run(&["export", "--to", &file]);
    assert_eq!(to.run_json(&["import", &file])[0]["appended"], 52);
    assert_eq!(to.run_json(&["import", &file])[0]["known"], 52);

    from.send("DELETE", "/v1/streams/a", &[], "");
    let said = from.command(&["import", &file]).output().unwrap().stderr;
    assert_says(&String::from_utf8(said).unwrap(), &["52 have been deleted"]);
    from.get("/v1/streams/a").problem(404, &[]);

    from.run(&["export", "--to", &file]);
    assert_eq!(to.run_json(&["import", &file]), [json!({"appended": 0, "known": 0, "rejected": 0})]);
}
