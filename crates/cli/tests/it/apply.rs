//! `annals apply`, `remove`, `types` and `projection`.

use serde_json::json;

use crate::server::{Server, assert_says, each};

pub const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/users");
const COUNT: &str = "fromAll().whenAny((s) => ({ n: (s.n || 0) + 1 }))";

#[test]
fn the_example_counts_users_and_lists_their_names() {
    let mut server = Server::start();
    server.run(&["append", "user-1", "UserCreated", r#"{"name": "Ola"}"#]);
    server.run(&["append", "user-2", "UserCreated", r#"{"name": "Kim"}"#]);
    server.run(&["apply", EXAMPLES, "--wait"]);
    assert!(server.restart(&[]));
    let position =
        server.run_json(&["append", "user-1", "UserNameChanged", r#"{"name": "Olga"}"#])[0]["position"]
            .clone();
    for name in ["users", "user-events"] {
        server.run(&["consumers", "wait", "projection", name, &position.to_string()]);
    }
    let state = json!({"count": 2, "names": {"user-1": "Olga", "user-2": "Kim"}});
    assert_eq!(server.run_json(&["projection", "state", "users"])[0], state);
    assert_eq!(server.run_json(&["projection", "run", &format!("{EXAMPLES}/users.projection.js")])[0], state);
    assert_eq!(
        each(&server.run_json(&["read", "UserProjectionStream"]), "stream"),
        json!(["user-1", "user-2", "user-1"])
    );
    assert_says(&server.run(&["types"]), &["declare var fromCategory"]);
}

#[test]
fn a_folder_is_applied_whole_or_not_at_all() {
    let server = Server::start();
    let changes = |more: &[&str]| each(&server.run_json(&[&["apply", "app"], more].concat()), "change");
    server.write_file("app/a.projection.js", COUNT);
    server.write_file("app/deep/b.projection.js", "fromAll()\n  .when({ T: oops })");
    server.write_file("app/c.projecton.js", COUNT);
    for ignored in
        ["app/node_modules/x.projection.js", "app/.git/x.projection.js", "app/a.test.js", "app/helper.js"]
    {
        server.write_file(ignored, "not a script");
    }
    let head = server.head();
    let message = String::from_utf8(server.command(&["apply", "app"]).output().unwrap().stderr).unwrap();
    assert_says(
        &message,
        &[
            "app/deep/b.projection.js:2: ReferenceError",
            "app/c.projecton.js: its name gives no kind",
            "app/helper.js is left out",
        ],
    );
    let refused = server
        .post("/v1/definitions", json!({"files": {"a.projection.js": COUNT, "b.projection.js": "\n("}}));
    let refused = refused.problem(422, &["SyntaxError"]);
    assert_eq!([&refused["file"], &refused["line"]], [&json!("b.projection.js"), &json!(2)]);

    std::fs::remove_file(server.folder.path().join("app/c.projecton.js")).unwrap();
    server.write_file("app/deep/b.projection.js", COUNT);
    assert_eq!(changes(&["--plan"]), json!(["created", "created"]));
    assert_eq!((server.head(), server.get("/v1/definitions").ok()), (head, json!([])));
    assert_eq!(changes(&["--wait"]), json!(["created", "created"]));
    let head = server.head();
    assert_eq!((changes(&[]), server.head()), (json!(["unchanged", "unchanged"]), head));
    server.write_file("app/a.projection.js", format!("{COUNT};"));
    assert_eq!(changes(&[]), json!(["updated", "unchanged"]));

    server.write_file("other/a.projection.js", COUNT);
    assert_says(&server.fail(&["apply", "app/a.projection.js", "other"]), &["has the same name"]);
    assert_says(&server.fail(&["apply", "missing"]), &["cannot read missing"]);
    server.run(&["remove", "app/a.projection.js"]);
    assert_says(&server.fail(&["remove", "projection", "a"]), &["there is no projection named a"]);
    assert_says(&server.fail(&["remove", "projection", "b", "--output"]), &["will be deleted", "--yes"]);
    assert_eq!(each(&server.run_json(&["consumers"]), "name"), json!(["b"]));
}

#[test]
fn a_file_is_the_same_however_it_was_saved() {
    let (server, text) = (Server::start(), "// é\nfromAll()\n.whenAny(() => `a\nb`)\n");
    server.write_file("p.projection.js", text);
    server.run(&["apply", "p.projection.js"]);
    let utf16: Vec<u8> = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [format!("\u{feff}{text}").into_bytes(), text.replace('\n', "\r\n").into_bytes(), utf16] {
        server.write_file("saved/p.Projection.JS", bytes);
        assert_eq!(server.run_json(&["apply", "saved"])[0]["change"], "unchanged");
    }
    for (bytes, words) in [
        (b"// \xe9".to_vec(), "is not UTF-8"),
        (b"f\0r\0".to_vec(), "NUL"),
        (vec![b' '; 3 << 20], "shorten it"),
        (vec![], "selects no events"),
    ] {
        server.write_file("p.projection.js", bytes);
        assert_says(&server.fail(&["apply", "p.projection.js"]), &["p.projection.js", words]);
    }
}

#[test]
fn a_one_off_query_prints_each_partition_or_its_fault() {
    let server = Server::start();
    server.append("b-1", &["T", "T"]);
    server.append("a-1", &["T"]);
    server.write_file("q.js", COUNT.replace("fromAll()", "fromAll().foreachStream()"));
    let head = server.head();
    let rows =
        [json!({"partition": "a-1", "result": {"n": 1}}), json!({"partition": "b-1", "result": {"n": 2}})];
    assert_eq!((server.run_json(&["projection", "run", "q.js"]), server.head()), (rows.to_vec(), head));
    server.write_file("q.js", "fromAll().whenAny((s, e) => {\n if (e.sequenceNumber) s.a.b = 1 })");
    assert_says(
        &server.fail(&["projection", "run", "q.js"]),
        &["q.js:2: TypeError", "event 1 of b-1, at position 3"],
    );
}

#[test]
fn dates_are_in_utc_whatever_the_servers_zone() {
    let script = r#"fromAll().whenAny(() => {
        const date = new Date(2027, 0, 2, 23, 4, 5);
        const texts = ["2027-01-02T23:04:05", "2027-01-02 23:04:05", "Jan 2, 2027 23:04:05", "01/02/2027 11:04:05 PM",
            "2027-01-03T01:04:05+02:00", "2027-01-02T23:04:05.000Z", "Sat, 02 Jan 2027 18:04:05 EST", "Jan 3 2027 00:04:05 +0100", String(date)];
        const moved = new Date(date);
        moved.setHours(0, 0, 0);
        return [date, texts.map((text) => new Date(text) - date), Date.parse("2027-01-02") - moved, new Date("Jan 2, 2027") - moved,
            date.getHours(), date.getDay(), date.getTimezoneOffset(), String(date), date.toLocaleString(), date instanceof Date];
    })"#;
    // A rule, which needs no zone files.
    for zone in ["UTC0", "XXX-9:30"] {
        let server = Server::start_with(&[("TZ", zone)]);
        server.append("s", &["T"]);
        assert_eq!(
            server.post("/v1/projections/run", json!({"script": script})).ok()["results"][0]["result"],
            json!([
                "2027-01-02T23:04:05.000Z",
                vec![0; 9],
                0,
                0,
                23,
                6,
                0,
                "Sat Jan 02 2027 23:04:05 GMT+0000",
                "01/02/2027, 11:04:05 PM",
                true
            ]),
            "{zone}"
        );
    }
}
