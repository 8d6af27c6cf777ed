//! Metrics, logs, and KurrentDB's plain HTTP routes.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::{Value, json};
use uuid::Uuid;

use crate::rust_client::block_on;
use crate::server::{Server, annals, assert_says, each, spawn_ready};

#[test]
fn metrics_count_appends_and_show_each_consumer_whatever_its_name() {
    let server = Server::start();
    server.append("a", &["T", "T", "T"]);
    server.post("/v1/streams/a", json!({"expected": "none", "events": [{"type": "T"}]})).problem(409, &[]);
    server.run(&["group", "create", "a", "say \"hi\"\n"]);
    let metrics = server.get("/metrics");
    assert_says(
        metrics.text(),
        &[
            "# TYPE annals_appends_total counter\nannals_appends_total 3\n",
            "\nannals_appends_refused_total 1\n",
            "\nannals_events_total 5\n",
            r#"annals_consumer_lag{kind="group",name="a::say \"hi\"\n"} 3"#,
            "\nprocess_resident_memory_bytes ",
        ],
    );
}

#[test]
fn the_log_is_json_and_its_level_changes_while_it_runs() {
    let mut command = annals();
    let (mut child, url) = spawn_ready(
        command.args(["serve", "--memory", "--listen", "0", "--log-json"]).stderr(Stdio::piped()),
    )
    .unwrap();
    let run = |arguments: &[&str]| annals().args(arguments).args(["--url", &url]).output().unwrap().stdout;
    run(&["read", "unlogged"]);
    assert_eq!(run(&["log-level", "debug"]), b"{\"level\":\"debug\"}\n");
    // It takes effect before the next connection is accepted.
    run(&["read", "logged"]);
    run(&["log-level", "error"]);
    run(&["group", "create", "unlogged", "g"]);
    child.kill().unwrap();
    let lines = BufReader::new(child.stderr.take().unwrap()).lines();
    let lines: Vec<Value> = lines.map(|line| serde_json::from_str(&line.unwrap()).unwrap()).collect();
    child.wait().unwrap();
    assert!(lines.iter().any(|line| line["request"] == "GET /v1/streams/logged"
        && line["status"] == 404
        && line["level"] == "DEBUG"));
    assert!(!json!(lines).to_string().contains("unlogged"));
}

#[test]
fn probes_and_gossip_have_the_shapes_that_kurrentdbs_tools_read() {
    let server = Server::start();
    assert_eq!(
        ["/health/live", "/health/live?liveCode=200", "/health"].map(|path| server.get(path).status),
        [204, 200, 200]
    );
    assert_eq!(server.send("HEAD", "/health/live", &[], "").status, 204);
    assert_eq!(server.get("/info").ok()["state"], "leader");
    let members = block_on(async {
        let settings = format!("kurrentdb://{}?tls=false", server.address).parse().unwrap();
        kurrentdb::operations::Client::new(settings).unwrap().read_gossip().await.unwrap()
    });
    assert_eq!(
        format!("{}:{}", members[0].http_end_point.host, members[0].http_end_point.port),
        server.address
    );
}

#[test]
fn kurrentdbs_plain_http_appends_and_reads_one_event() {
    let server = Server::start();
    let ids = [Uuid::new_v4(), Uuid::new_v4(), Uuid::new_v4()].map(|id| id.to_string());
    let list = format!(
        r#"[{{"eventId": "{}", "eventType": "Placed", "data": {{"n": 1.10}}, "metadata": {{"by": "me"}}}}, {{"eventId": "{}", "eventType": "Paid", "data": {{}}}}]"#,
        ids[0], ids[1]
    );
    let as_list = [("content-type", "application/vnd.eventstore.events+json"), ("ES-ExpectedVersion", "-1")];
    for _ in ["first", "retry"] {
        let created = server.send("POST", "/streams/order%201", &as_list, &list);
        assert_eq!((created.status, created.header("location")), (201, "/streams/order%201/0"));
    }
    let one = |more: &[(&str, &str)], path: &str, data: &str| {
        server.send(
            "POST",
            path,
            &[&[("content-type", "application/json; charset=utf-8"), ("Kurrent-EventType", "Shipped")], more]
                .concat(),
            data,
        )
    };
    let conflict =
        one(&[("Kurrent-EventId", &ids[2]), ("Kurrent-ExpectedVersion", "0")], "/streams/order%201", "{}");
    conflict.problem(400, &["Wrong expected EventNumber"]);
    assert_eq!(conflict.header("es-currentversion"), "1");
    one(&[("Kurrent-EventId", &ids[2])], "/streams/order%201", "{").problem(400, &["not JSON"]);
    let redirect = one(&[], "/streams/order%201", "[2]");
    assert_eq!(redirect.status, 307);
    for _ in ["first", "retry"] {
        assert_eq!(one(&[], redirect.header("location"), "[2]").header("location"), "/streams/order%201/2");
    }
    assert_eq!(each(&server.events("/v1/streams/order%201"), "type"), json!(["Placed", "Paid", "Shipped"]));

    let read = |path: &str, accept: &str| server.send("GET", path, &[("accept", accept)], "");
    assert_eq!(read("/streams/order%201/0", "application/json").text(), r#"{"n": 1.10}"#);
    assert_eq!(read("/streams/$et-Shipped/head", "application/json").text(), "[2]");
    assert_eq!(
        read("/streams/order%201/0", "application/vnd.kurrent.atom+json").ok()["content"],
        json!({"eventStreamId": "order 1", "eventNumber": 0, "eventType": "Placed", "eventId": ids[0], "data": {"n": 1.1}, "metadata": {"by": "me"}})
    );
    read("/streams/order%201/3", "*/*").problem(404, &[]);
    server.send("POST", "/streams/a", &[("content-type", "text/plain")], "x").problem(415, &[]);
    server.send("DELETE", "/v1/streams/order%201?tombstone=true", &[], "");
    read("/streams/order%201/0", "*/*").problem(410, &[]);
    server.send("POST", "/streams/order%201", &as_list, &list).problem(410, &[]);
}

#[test]
fn a_secret_that_is_sent_as_a_login_is_not_logged() {
    let mut command = annals();
    command
        .args(["serve", "--memory", "--listen", "0", "--tls", "--log-level", "debug"])
        .env("ANNALS_ADMIN_PASSWORD", "admin-secret");
    let folder = tempfile::TempDir::new().unwrap();
    let (mut child, url) = spawn_ready(command.env("TMPDIR", folder.path()).stderr(Stdio::piped())).unwrap();
    let mut candidates =
        folder.path().read_dir().unwrap().map(|entry| entry.unwrap().path().join("tls/cert.pem"));
    let certificate = candidates.find(|path| path.exists()).unwrap();
    for (user, password) in [("annals_secret", "x"), ("admin", "wrong-secret"), ("admin", "admin-secret")] {
        annals()
            .args(["read", "--url", &url, "--user", user])
            .env("ANNALS_PASSWORD", password)
            .env("ANNALS_CA_FILE", &certificate)
            .output()
            .unwrap();
    }
    child.kill().unwrap();
    let log = String::from_utf8(child.wait_with_output().unwrap().stderr).unwrap();
    assert!(
        log.matches("a login failed").count() == 2
            && log.contains(r#"login="admin""#)
            && !log.contains("secret"),
        "{log}"
    );
}
