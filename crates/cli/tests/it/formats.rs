//! The server's own records, as each format version stored them. A folder here is never rewritten.

use serde_json::json;
use tempfile::TempDir;

use crate::server::{Server, basic, each, json_lines};

/// The secret of the token in the stored log, which opens nothing else.
const TOKEN: &str = "annals_5elfqE8GIbW93r1RUu4lpRyBlwTBrOEtwwI4GV6GayI";

fn serve(name: &str, environment: &[(&str, &str)]) -> Server {
    let folder = TempDir::new().unwrap();
    let log = folder.path().join("annals-data/log");
    std::fs::create_dir_all(&log).unwrap();
    for file in std::fs::read_dir(format!("{}/tests/formats/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap() {
        let file = file.unwrap();
        std::fs::copy(file.path(), log.join(file.file_name())).unwrap();
    }
    Server::start_in(folder, environment)
}

#[test]
fn the_projections_of_version_1_go_on_from_their_states() {
    let server = serve("1-projections", &[]);
    let results = || each(&server.events("/v1/projections/kept/results"), "result");
    assert_eq!(each(&server.run_json(&["consumers"]), "state"), json!(["paused"]));
    assert_eq!(results(), json!([[1, 1, 0], [2, 3, 2400]]));
    server.order("kept", "enable");
    server.settled("kept");
    assert_eq!(results(), json!([[2, 4, 0], [2, 3, 3600]]));
    assert_eq!(server.get("/projection/kept/state").ok(), json!({"all": 5}));

    server.send("PUT", "/v1/streams/out/metadata", &[], "{}").ok();
    assert_eq!(each(&server.events("/v1/streams/out"), "data"), json!([1, 2, 3, 3, 4]));
    server.post("/v1/streams/out", json!({"events": [{"type": "T"}]})).problem(403, &["projection kept"]);
    server.append("left", &["T"]);
}

#[test]
fn the_models_of_version_1_are_built_again_with_their_upcasters_and_skips() {
    let server = serve("1-models", &[]);
    assert_eq!(
        each(&server.run_json(&["query", "kept", "--view", "all", "--wait", "4m"]), "type"),
        json!(["New", "Last"])
    );
    assert_eq!(each(&server.run_json(&["consumers", "parked", "model", "kept"]), "revision"), json!([1]));
    assert_eq!(each(&server.run_json(&["consumers"]), "name"), json!(["kept", "kept@next"]));
}

#[test]
fn the_sinks_and_sources_of_version_1_keep_their_deliveries_and_know_what_has_come() {
    let server = serve("1-messaging", &[]);
    assert_eq!(
        each(&server.run_json(&["messages"]), "status"),
        json!(["pending", "parked", "skipped", "delivered"])
    );
    let consumers = server.run_json(&["consumers"]);
    assert_eq!(
        [each(&consumers, "kind"), each(&consumers, "parked")],
        [json!(["sink", "source"]), json!([1, 1])]
    );
    assert!(consumers[1]["complete_as_of"].is_string());
    let again = json!({"specversion": "1.0", "id": "1", "source": "/kept", "type": "Sent"});
    assert_eq!(server.post("/v1/cloudevents", again).ok()["known"], 1);
}

#[test]
fn the_keys_and_sagas_of_version_1_still_hold() {
    let server = serve("1-workflows", &[]);
    let add =
        |key, body| server.send("POST", "/v1/aggregates/a/1/commands/Add", &[("idempotency-key", key)], body);
    assert_eq!(add("yes", r#"{"n": 3}"#).ok()["revision"], 0);
    add("no", r#"{"n": 1}"#).problem(409, &["another command"]);
    server.send("POST", "/v1/aggregates/a/1/reverse/0", &[], "").problem(409, &["already"]);

    let statuses = || each(&server.run_json(&["saga", "list", "s"]), "status");
    assert_eq!(statuses(), json!(["paused", "waiting"]));
    assert_eq!(
        server.get("/v1/sagas/s/job-1").ok()["steps"][0]["key"],
        "8ca5c89f-e396-86d2-9df3-7ef56191c975"
    );
    server.run(&["saga", "resume", "s", "job-1"]);
    server.eventually(|| (statuses()[0] == "compensated").then_some(()));
    assert_eq!(server.get("/v1/aggregates/a/2").ok(), json!({"state": {"total": 0}, "revision": 1}));
}

#[test]
fn the_users_tokens_and_groups_of_version_1_still_load() {
    let server = serve("1", &[("ANNALS_TLS", "true")]);

    assert_eq!(each(&server.run_json(&["user"]), "roles"), json!([["$admins"], ["staff"]]));
    assert_eq!(each(&server.run_json(&["token"]), "name"), json!(["kept"]));
    let reads = |authorization: &str, stream: &str| {
        server.send("GET", &format!("/v1/streams/{stream}"), &[("authorization", authorization)], "").status
    };
    let (password, token) = (basic("reader", "reader-password"), format!("Bearer {TOKEN}"));
    assert_eq!(
        [reads(&password, "order-1"), reads(&token, "order-1"), reads(&token, "other")],
        [200, 200, 403]
    );

    assert_eq!(each(&server.run_json(&["consumers"]), "state"), json!(["paused"]));
    let group = server.get("/v1/groups/$all/billing").ok();
    assert_eq!([&group["parked"], &group["held_streams"], &group["settings"]["backoff_ms"]], [2, 1, 2000]);
    assert_eq!(group["settings"]["filter"]["prefixes"], json!(["order-"]));
    for action in ["resume", "replay"] {
        server.run(&["consumers", action, "group", "$all::billing"]);
    }
    let pulled = json_lines(&server.send("POST", "/v1/groups/$all/billing/pull", &[], "").body);
    assert_eq!((each(&pulled, "stream"), each(&pulled, "type")), (json!(["order-1"]), json!(["Placed"])));
}
