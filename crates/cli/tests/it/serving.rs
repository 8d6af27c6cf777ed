//! Starting, guarding and stopping the server.

use kurrentdb::{Error, SubscriptionEvent};
use rustix::process::Signal;
use serde_json::json;
use tempfile::TempDir;

use crate::rust_client::{block_on, connect};
use crate::server::{Server, annals, assert_says, failure, spawn_ready};

#[test]
fn a_web_page_cannot_reach_it() {
    let server = Server::start();
    let (own, body) = (format!("http://{}", server.address), r#"{"events": [{"type": "T"}]}"#);
    let refused = [
        ("host", "example.test"),
        ("host", "localhost.example.test:2113"),
        ("host", "127.0.0.1.example.test"),
        ("origin", "http://example.test"),
        ("origin", "http://127.0.0.1:1"),
        ("origin", "null"),
        ("sec-fetch-site", "cross-site"),
    ];
    for header in refused {
        server.send("POST", "/v1/streams/a", &[header], body).problem(403, &[]);
        server.send("GET", "/v1/events", &[header], "").problem(403, &[]);
    }
    server.get("/v1/streams/a").problem(404, &[]);
    for header in [("host", "LOCALHOST:9"), ("host", "[::1]:9"), ("host", "[::1]"), ("origin", &own)] {
        server.send("POST", "/v1/streams/a", &[header], body).ok();
    }
}

#[test]
fn with_tls_or_insecure_any_host_name_works_and_other_origins_still_do_not() {
    for (server, scheme) in
        [(Server::start_secure(), "https"), (Server::start_with(&[("ANNALS_INSECURE", "true")]), "http")]
    {
        let from = |origin: &str| {
            server.send("GET", "/info", &[("host", "events.example.test"), ("origin", origin)], "").status
        };
        assert_eq!(
            [from(&format!("{scheme}://events.example.test")), from(&format!("{scheme}://example.test"))],
            [200, 403]
        );
    }
}

#[test]
fn it_refuses_an_open_address_a_taken_port_and_a_folder_in_use() {
    let (server, other) = (Server::start(), TempDir::new().unwrap());
    let serve = |arguments: &[&str]| failure(annals().current_dir(&other).arg("serve").args(arguments));
    assert_says(&serve(&["--listen", "0.0.0.0:0"]), &["loopback", "--tls", "--insecure"]);
    assert_says(&serve(&["--listen", &server.address]), &[&server.address, "--listen"]);
    assert_says(&server.fail(&["serve", "--listen", "0"]), &["annals-data", "another process"]);
    assert_says(&serve(&["--memory", "--data", "x"]), &["memory"]);
}

#[test]
fn flags_overrule_variables_which_overrule_the_file() {
    let folder = TempDir::new().unwrap();
    let starts = |arguments: &[&str], environment: &[(&str, &str)]| {
        let mut command = annals();
        let (mut child, _) = spawn_ready(
            command.current_dir(&folder).arg("serve").args(arguments).envs(environment.iter().copied()),
        )
        .unwrap();
        child.kill().unwrap();
        child.wait().unwrap();
    };
    let made = |name: &str| folder.path().join(name).join("log").exists();
    std::fs::write(folder.path().join("annals.toml"), "listen = \"127.0.0.1:0\"\ndata = \"from-${PLACE}\"")
        .unwrap();
    assert_says(&failure(annals().current_dir(&folder).arg("serve")), &["annals.toml", "${PLACE}"]);

    starts(&["--memory"], &[("PLACE", "file")]);
    starts(&["--data", "from-flag"], &[("PLACE", "file"), ("ANNALS_DATA", "from-variable")]);
    assert_eq!([made("from-flag"), made("from-variable"), made("from-file")], [true, false, false]);
    starts(&[], &[("PLACE", "file"), ("ANNALS_DATA", "from-variable")]);
    assert_eq!([made("from-variable"), made("from-file")], [true, false]);
    starts(&[], &[("PLACE", "file")]);
    assert!(made("from-file"));

    std::fs::write(folder.path().join("annals.toml"), "dta = \"x\"").unwrap();
    assert_says(&failure(annals().current_dir(&folder).arg("serve")), &["annals.toml", "dta"]);
}

#[test]
fn sigterm_tells_subscribers_closes_the_log_and_exits_cleanly() {
    let mut server = Server::start();
    assert_eq!(server.get("/health/live").status, 204);
    server.append("a", &["T"]);
    let over_http = server.subscribe("/v1/events", &[]);
    block_on(async {
        let mut over_grpc = connect(&server).subscribe_to_all(&Default::default()).await;
        while !matches!(over_grpc.next_subscription_event().await.unwrap(), SubscriptionEvent::CaughtUp(_)) {}
        server.signal(Signal::TERM);
        let end = over_grpc.next().await;
        assert!(
            matches!(&end, Err(Error::ServerError(message)) if message.contains("shutting down")),
            "{end:?}"
        );
    });
    assert_eq!(over_http.last().unwrap().data["status"], json!(503));
    assert!(server.child.wait().unwrap().success());
    assert!(server.folder.path().join("annals-data/log/closed").exists());
    assert!(server.restart(&[]));
    assert_eq!(server.events("/v1/events?system=true").len(), 2);
}
