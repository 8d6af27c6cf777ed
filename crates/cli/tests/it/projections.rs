//! Projections over KurrentDB's HTTP routes and its Rust client, and what happens to their output.

use futures_util::TryStreamExt;
use kurrentdb::{
    CreateProjectionOptions, DeleteProjectionOptions, GetStateProjectionOptions, ProjectionClient,
};
use serde_json::{Value, json};

use crate::rust_client::block_on;
use crate::server::{Server, assert_says, each};

const LINKS: &str =
    "fromCategories('order', 'user').whenAny((s, e) => { linkTo('all', e); linkTo('of_' + e.eventType, e) })";
const COUNTS: &str =
    "fromCategory('order').foreachStream().when({ $init: () => ({ n: 0 }), $any(s) { s.n++ } })";

impl Server {
    /// `query` is such as `continuous?name=p`.
    pub fn project(&self, query: &str, script: &str) {
        self.send("POST", &format!("/projections/{query}&emit=yes"), &[], script).created();
    }

    pub fn order(&self, name: &str, command: &str) {
        self.send("POST", &format!("/projection/{name}/command/{command}"), &[], "").ok();
    }

    /// Waits until it has caught up or faulted, and returns its statistics.
    pub fn settled(&self, name: &str) -> Value {
        self.get(&format!("/v1/consumers/projection/{name}?position={}&wait=4m", self.head()));
        self.get(&format!("/projection/{name}")).ok()
    }

    /// Where each event of a stream, or its target, is.
    fn places(&self, stream: &str) -> Vec<String> {
        let events = self.events(&format!("/v1/streams/{stream}"));
        events
            .iter()
            .map(|event| format!("{}@{}", event["revision"], event["stream"].as_str().unwrap()))
            .collect()
    }
}

fn shop() -> Server {
    let server = Server::start();
    server.append("order-1", &["Placed"]);
    server.append("user-1", &["Joined"]);
    server.append("order-1", &["Paid"]);
    server
}

const PLACES: [&str; 3] = ["0@order-1", "0@user-1", "1@order-1"];

#[test]
fn a_stray_write_is_refused_by_name_and_breaks_nothing() {
    let server = shop();
    server.project("continuous?name=linker", LINKS);
    server.settled("linker");
    let stray = json!({"events": [{"type": "Foo"}]});
    server.post("/v1/streams/$et-Foo", stray.clone()).problem(403, &["belongs to $by_event_type"]);
    server.post("/v1/streams/all", stray).problem(403, &["belongs to projection linker"]);
    server.send("DELETE", "/v1/streams/all", &[], "").problem(403, &["belongs to projection linker"]);
    server.append("order-2", &["Foo"]);
    assert_eq!(server.settled("linker")["status"], "Running");
    assert_eq!([server.places("of_Foo"), server.places("$et-Foo")], [["0@order-2"]; 2]);
}

#[test]
fn a_reset_never_takes_a_clients_events() {
    let server = shop();
    server.project("continuous?name=p", "fromCategory('order').when({ Placed: () => emit('own', 'A', {}), Paid: () => emit('order-1', 'B', {}) })");
    for _ in 0..2 {
        let reason = server.settled("p")["stateReason"].to_string();
        assert_says(&reason, &["event 1 of order-1", "stream order-1 has another writer's events"]);
        assert_eq!(server.places("own").len(), 1);
        server.order("p", "reset");
    }
    server.order("p", "disable");
    server.run(&["consumers", "reset", "projection", "p", "--yes"]);
    server.get("/v1/streams/own").problem(404, &[]);
    server
        .post("/v1/streams/own", json!({"events": [{"type": "Stray"}]}))
        .problem(403, &["belongs to projection p"]);
    assert_eq!(each(&server.events("/v1/streams/order-1"), "type"), json!(["Placed", "Paid"]));
}

#[test]
fn a_projection_that_is_made_again_or_rerun_gives_the_same_output() {
    let mut server = shop();
    for delete_output in ["true", "false", "true"] {
        server.project("continuous?name=p", &format!("{LINKS}.outputState()"));
        assert_eq!(server.settled("p")["status"], "Running");
        assert_eq!(
            (server.places("all"), server.places("$projections-p-result").len()),
            (PLACES.map(String::from).into(), 1)
        );
        let delete =
            || server.send("DELETE", &format!("/projection/p?deleteEmittedStreams={delete_output}"), &[], "");
        delete().problem(409, &["disable it first"]);
        server.order("p", "disable");
        delete().ok();
        assert_eq!(server.get("/v1/streams/all").status, if delete_output == "true" { 404 } else { 200 });
        assert!(server.restart(&[]));
    }

    server.project("onetime?name=once", LINKS);
    for _ in 0..2 {
        assert_eq!(server.settled("once")["status"], "Completed");
        assert_eq!(server.places("all"), PLACES);
        server.order("once", "reset");
    }
    server.settled("once");
    server.append("order-1", &["Shipped"]);
    assert!(server.restart(&[]));
    assert_eq!(
        (server.settled("once")["status"].clone(), server.places("all").len()),
        (json!("Completed"), 3)
    );

    // Output that is kept becomes ordinary, and is no longer any projection's to remove.
    server.run(&["remove", "projection", "once"]);
    server.append("all", &["Mine"]);
    server.project("continuous?name=once", LINKS);
    assert_says(
        &server.settled("once")["stateReason"].to_string(),
        &["stream all has another writer's events"],
    );
    server.run(&["remove", "projection", "once", "--output", "--yes"]);
    assert_eq!(server.places("all").len(), 4);
}

#[test]
fn kurrentdbs_routes_manage_a_projection() {
    let server = shop();
    let made = server.send(
        "POST",
        "/projections/continuous?Name=a%20b&type=js&enabled=0&trackemittedstreams=no",
        &[],
        COUNTS,
    );
    assert_eq!((made.created(), made.header("location")), (json!({"name": "a b"}), "/projection/a%20b"));
    server.send("POST", "/projections/continuous?name=a%20b", &[], COUNTS).problem(409, &["already"]);
    let state = || server.get("/projection/a%20b/state?partition=order-1");
    assert_eq!(
        (server.get("/projection/a%20b").ok()["status"].clone(), state().text()),
        (json!("Stopped"), "")
    );
    server.order("a%20b", "enable");
    let statistics = server.settled("a%20b");
    assert_eq!(
        (&statistics["eventsProcessedAfterRestart"], &statistics["mode"], state().ok()),
        (&json!(2), &json!("Continuous"), json!({"n": 2}))
    );

    let changed = format!("{}.transformBy((s) => s.n)", COUNTS.replace("s.n++", "s.n += 10"));
    server.send("PUT", "/projection/a%20b/query?emit=yes", &[], &changed).ok();
    server.append("order-1", &["Shipped"]);
    server.settled("a%20b");
    assert_eq!(server.get("/projection/a%20b/result?partition=order-1").ok(), 12);
    assert_eq!(
        server.run_json(&["projection", "results", "a b"]),
        [json!({"partition": "order-1", "result": 12})]
    );
    assert_eq!(server.get("/projection/a%20b/query").text(), changed);

    server
        .send(
            "PUT",
            "/projection/a%20b/config",
            &[],
            r#"{"projectionExecutionTimeout": 900, "maxWriteBatchLength": 1}"#,
        )
        .ok();
    let config = server.get("/projection/a%20b/config").ok();
    assert_eq!([&config["emitEnabled"], &config["projectionExecutionTimeout"]], [&json!(true), &json!(900)]);
    let names = |mode| {
        each(server.get(&format!("/projections/{mode}")).ok()["projections"].as_array().unwrap(), "name")
    };
    assert_eq!(
        names("any"),
        json!([
            "$by_category",
            "$by_correlation_id",
            "$by_event_type",
            "$stream_by_category",
            "$streams",
            "a b"
        ])
    );
    assert_eq!(names("onetime"), json!([]));
    server.order("$by_category", "enable");
    server
        .send("POST", "/projection/$by_category/command/disable", &[], "")
        .problem(409, &["always running"]);
    server.get("/projection/none/state").problem(404, &["there is no projection named none"]);
}

#[test]
fn only_admins_store_scripts_and_a_state_is_as_secret_as_its_result_stream() {
    let server = Server::start_secure();
    server.append("order-1", &["Placed"]);
    server.project("continuous?name=p", COUNTS);
    let token = |allow| {
        format!(
            "Bearer {}",
            server.post("/v1/tokens", json!({"name": "t", "allow": allow})).created()["token"]
                .as_str()
                .unwrap()
        )
    };
    let (operator, reader) = (server.add_user("operator", &["$ops"]), server.add_user("reader", &[]));
    let statuses = |login: &str| {
        let requests = [
            ("PUT", "/projection/p/query", COUNTS),
            ("POST", "/projection/p/command/reset", ""),
            ("GET", "/projection/p/state?partition=order-1", ""),
        ];
        requests
            .map(|(method, path, body)| server.send(method, path, &[("authorization", login)], body).status)
    };
    assert_eq!([statuses(&operator), statuses(&reader)], [[403, 200, 403], [403, 403, 403]]);
    assert_eq!(statuses(&token(json!(["manage"]))), [403, 200, 403]);
    assert_eq!(statuses(&token(json!(["manage", "read", "write"]))), [200; 3]);
    server
        .send("PUT", "/v1/streams/$projections-p-result/metadata", &[], r#"{"$acl": {"$r": "reader"}}"#)
        .ok();
    assert_eq!(statuses(&reader), [403, 403, 200]);
}

#[test]
fn the_rust_client_manages_a_projection() {
    let server = shop();
    block_on(async {
        let client =
            ProjectionClient::new(format!("kurrentdb://{}?tls=false", server.address).parse().unwrap())
                .unwrap();
        let options = CreateProjectionOptions::default().emit(true).track_emitted_streams(true);
        client.create("p", COUNTS.into(), &options).await.unwrap();
        server.settled("p");
        let partition = GetStateProjectionOptions::default().partition("order-1");
        assert_eq!(
            client.get_state::<_, Value>("p", &partition).await.unwrap().unwrap()["n"].as_f64(),
            Some(2.0)
        );
        client.abort("p", &Default::default()).await.unwrap();
        assert_eq!(client.get_status("p", &Default::default()).await.unwrap().unwrap().status, "Stopped");
        client.delete("p", &DeleteProjectionOptions::default()).await.unwrap();
        let listed: Vec<_> = client.list(&Default::default()).await.unwrap().try_collect().await.unwrap();
        assert_eq!(listed.iter().map(|one| &*one.status).collect::<Vec<_>>(), ["Running"; 5]);
    });
}
