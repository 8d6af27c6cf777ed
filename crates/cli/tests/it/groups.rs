//! Groups through HTTP, the command line and the Rust client.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use kurrentdb::{PersistentSubscriptionOptions, StreamPosition, SubscribeToPersistentSubscriptionOptions};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::rust_client::{block_on, connect};
use crate::server::{Server, assert_says, each, json_lines, sized};

fn pull(server: &Server, group: &str, query: &str) -> Vec<Value> {
    let answer = server.send("POST", &format!("/v1/groups/{group}/pull?{query}"), &[], "");
    assert_eq!(answer.status, 200, "{}", answer.text());
    json_lines(&answer.body)
}

#[test]
fn a_group_is_consumed_over_http_and_controlled_from_the_command_line() {
    let mut server = Server::start();
    let position = server.append("order-1", &["Placed", "Paid", "Shipped"])["position"].to_string();
    server.run(&["group", "create", "$ce-order", "billing", "--retries", "1"]);
    let (group, name) = ("$ce-order/billing", "$ce-order::billing");
    let answer = |server: &Server, route: &str, body: Value| {
        assert_eq!(server.post(&format!("/v1/groups/{group}/{route}"), body).status, 204)
    };

    let first = pull(&server, group, "limit=2");
    assert_eq!((each(&first, "type"), each(&first, "retries")), (json!(["Placed", "Paid"]), json!([0, 0])));
    answer(&server, "ack", json!({"ids": [first[0]["ack"]]}));
    answer(&server, "nack", json!({"ids": [first[1]["ack"]]}));
    let second = pull(&server, group, "");
    assert_eq!(
        (each(&second, "type"), each(&second, "retries")),
        (json!(["Paid", "Shipped"]), json!([1, 0]))
    );
    assert!(pull(&server, group, "wait=0s").is_empty());
    assert_says(
        &server.fail(&["consumers", "wait", "group", name, &position, "--timeout", "10ms"]),
        &["has not reached", "lag of 2"],
    );
    answer(&server, "nack", json!({"ids": [second[0]["ack"]], "reason": "no such card"}));
    answer(&server, "nack", json!({"ids": [second[1]["ack"]], "action": "skip"}));
    server.run(&["consumers", "wait", "group", name, &position]);
    server.run(&["consumers", "pause", "group", name]);

    assert!(server.restart(&[]));
    let listed = json!({"kind": "group", "name": name, "state": "paused", "position": server.head(), "lag": 0, "parked": 1, "error": null});
    assert_eq!(
        (server.get("/v1/consumers").ok(), server.run_json(&["consumers"])),
        (json!([listed]), vec![listed.clone()])
    );
    let parked = server.run_json(&["consumers", "parked", "group", name]).remove(0);
    assert_eq!(
        [&parked["stream"], &parked["revision"], &parked["reason"]],
        [&json!("order-1"), &json!(1), &json!("no such card, on delivery 2")]
    );
    assert_eq!(
        each(&server.events(&format!("/v1/streams/$persistentsubscription-{name}-parked")), "type"),
        json!(["Paid"])
    );
    server.run(&["consumers", "replay", "group", name]);
    assert!(pull(&server, group, "wait=0s").is_empty());
    server.run(&["consumers", "resume", "group", name]);
    assert_eq!(each(&pull(&server, group, ""), "type"), json!(["Paid"]));

    assert_says(&server.fail(&["consumers", "reset", "group", name]), &["--yes"]);
    assert_eq!(server.run_json(&["consumers", "reset", "group", name, "--yes"])[0]["lag"], 3);
    let updated = server
        .run_json(&["group", "update", "$ce-order", "billing", "--ordered", "--backoff", "1.5s"])
        .remove(0);
    assert_eq!(
        ["ordered", "backoff_ms", "retries"].map(|key| updated["settings"][key].clone()),
        [json!(true), json!(1500), json!(1)]
    );
    assert_eq!(each(&pull(&server, group, ""), "type"), json!(["Placed"]));
    server.run(&["group", "delete", "$ce-order", "billing", "--yes"]);
    assert_eq!(server.run(&["consumers"]), "");
}

#[test]
fn a_filtered_group_gets_its_events_and_a_clean_stop_saves_its_progress() {
    let mut server = Server::start();
    server.append("order-1", &["Placed", "Paid", "Placed"]);
    let settings = json!({"filter": {"on": "type", "regex": "^Pl"}, "checkpoint_min": 1000});
    server.send("PUT", "/v1/groups/$all/g", &[], &settings.to_string()).created();
    let events = pull(&server, "$all/g", "");
    assert_eq!(each(&events, "revision"), json!([0, 2]));
    server.post("/v1/groups/$all/g/ack", json!({"ids": [events[0]["ack"]]}));
    server.signal(Signal::TERM);
    assert!(server.child.wait().unwrap().success() && server.restart(&[]));
    assert_eq!(each(&pull(&server, "$all/g", ""), "revision"), json!([2]));
}

#[test]
fn a_clean_stop_uses_up_no_retries() {
    let mut server = Server::start();
    server.append("a", &["T"]);
    server.run(&["group", "create", "a", "g", "--retries", "0"]);
    for _ in 0..5 {
        block_on(async {
            let client = connect(&server);
            let mut subscription =
                client.subscribe_to_persistent_subscription("a", "g", &Default::default()).await.unwrap();
            subscription.next().await.unwrap();
            server.signal(Signal::TERM);
            assert!(subscription.next().await.is_err());
        });
        assert!(server.child.wait().unwrap().success() && server.restart(&[]));
        assert_eq!(server.run_json(&["group", "list"])[0]["parked"], 0);
    }
}

#[test]
fn a_bad_request_about_a_group_names_its_cause_and_changes_nothing() {
    let server = Server::start();
    server.run(&["group", "create", "$all", "g", "--stream-prefix", "order-", "--strategy", "pinned"]);
    let head = server.head();
    for (method, path, body, status, words) in [
        ("PUT", "$all/g", "{}", 409, "exists already"),
        ("PUT", "a/new", r#"{"orderd": true}"#, 400, "orderd"),
        ("PUT", "a/new", r#"{"start": "now"}"#, 400, "beginning"),
        ("PUT", "a/new", r#"{"retries": -1}"#, 400, "-1"),
        ("PUT", "a/new", r#"{"filter": {"on": "type"}}"#, 400, "only on $all"),
        ("PUT", "$all/new", r#"{"filter": {"on": "type", "regex": "("}}"#, 400, "regex"),
        ("PUT", "$all/new", r#"{"start": 99}"#, 400, "beyond the log's head"),
        ("PUT", &format!("a/{}", "n".repeat(1000)), "{}", 400, "960 bytes"),
        ("PATCH", "$all/g", r#"{"filter": null}"#, 400, "cannot be changed"),
        ("PATCH", "$all/g", r#"{"orderd": true}"#, 400, "orderd"),
        ("PATCH", "a/g", "{}", 404, "does not exist"),
        ("POST", "$all/g/pull?limit=0", "", 400, "limit"),
        ("POST", "$all/g/pull?wait=soon", "", 400, "wait"),
        ("POST", "$all/g/pull", r#"{"limit": 1}"#, 400, "limit"),
        ("POST", "$all/g/pull", "", 400, "pinned"),
        ("POST", "$all/g/ack", r#"{"ids": ["7"]}"#, 400, "UUID"),
    ] {
        server.send(method, &format!("/v1/groups/{path}"), &[], body).problem(status, &[words]);
    }
    assert_says(&server.fail(&["consumers", "pause", "group", "g"]), &["no group named g"]);
    assert_eq!(server.head(), head);
}

#[test]
fn links_to_deleted_events_are_counted_and_do_not_jam_the_rust_client() {
    let server = Server::start();
    server.append("x-gone", &["T"; 15]);
    server.append("x-live", &["T"; 15]);
    server.send("DELETE", "/v1/streams/x-gone", &[], "");
    block_on(async {
        let (client, options) =
            (connect(&server), PersistentSubscriptionOptions::default().resolve_link_tos(true));
        client
            .create_persistent_subscription("$ce-x", "g", &options.start_from(StreamPosition::Start))
            .await
            .unwrap();
        let options = SubscribeToPersistentSubscriptionOptions::default().buffer_size(10);
        let mut subscription =
            client.subscribe_to_persistent_subscription("$ce-x", "g", &options).await.unwrap();
        for revision in 0..15 {
            let resolved = subscription.next().await.unwrap();
            assert_eq!(
                resolved.event.as_ref().map(|event| (event.stream_id(), event.revision)),
                Some(("x-live", revision))
            );
            subscription.ack(&resolved).await.unwrap();
        }
        server.run(&["consumers", "wait", "group", "$ce-x::g", &server.head().to_string()]);
        let info = client.get_persistent_subscription_info("$ce-x", "g", &Default::default()).await.unwrap();
        assert_eq!(
            (info.stats.parked_message_count, info.stats.total_items, info.connections.len()),
            (0, 15, 1)
        );
    });
    assert_eq!(server.get("/v1/groups/$ce-x/g").ok()["dead_links"], 15);
}

/// A consumer that dies, with events unanswered, after a random number of them.
async fn consume_briefly(
    server: &Server,
    group: &str,
    seed: u64,
    handled: &Mutex<BTreeSet<(String, u64)>>,
) -> kurrentdb::Result<()> {
    let (mut random, options) =
        (fastrand::Rng::with_seed(seed), SubscribeToPersistentSubscriptionOptions::default().buffer_size(20));
    let client = connect(server);
    let mut subscription = client.subscribe_to_persistent_subscription("$ce-load", group, &options).await?;
    for _ in 0..random.u32(..300) {
        let resolved = subscription.next().await?;
        let event = resolved.event.as_ref().unwrap();
        let place = |revision| (event.stream_id().to_owned(), revision);
        assert!(
            group != "ordered"
                || event.revision == 0
                || handled.lock().unwrap().contains(&place(event.revision - 1))
        );
        match random.u32(..100) {
            0 => subscription.nack(&resolved, kurrentdb::NakAction::Park, "").await?,
            1..5 => subscription.nack(&resolved, kurrentdb::NakAction::Retry, "").await?,
            _ => {
                handled.lock().unwrap().insert(place(event.revision));
                subscription.ack(&resolved).await?;
            }
        }
    }
    Ok(())
}

#[test]
fn no_event_is_lost_when_consumers_and_the_server_are_killed_at_random_under_load() {
    let environment = crate::crashes::unreliable_disk();
    let (mut server, mut random, seeds) =
        (Server::start_with(&environment), fastrand::Rng::with_seed(7), AtomicU64::new(0));
    let groups = ["plain", "pinned", "ordered"].map(|name| (name, Mutex::new(BTreeSet::new())));
    for (name, _) in &groups {
        let strategy = if *name == "pinned" { "pinned" } else { "round-robin" };
        let settings = json!({"strategy": strategy, "ordered": *name == "ordered", "retries": 2, "checkpoint_after_ms": 5});
        server.send("PUT", &format!("/v1/groups/$ce-load/{name}"), &[], &settings.to_string()).created();
    }
    let consume = async |server: &Server| {
        let consumers = groups.iter().cycle().take(6).map(async |(name, handled)| {
            loop {
                consume_briefly(server, name, seeds.fetch_add(1, Relaxed), handled).await.ok();
                tokio::task::yield_now().await;
            }
        });
        futures_util::future::join_all(consumers).await;
    };
    let replay = |server: &Server, name: &str| {
        server.try_send("POST", &format!("/v1/consumers/group/$ce-load::{name}/replay"), &[], b"")
    };
    let handled = || groups.iter().map(|(_, handled)| handled.lock().unwrap().len()).sum::<usize>();

    for _ in 0..sized(8, 100) {
        let enough = handled() + random.usize(100..1500);
        std::thread::scope(|threads| {
            threads.spawn(|| {
                let events: Vec<_> =
                    (0..20).map(|n| json!({"stream": format!("load-{}", n * 7 % 60), "type": "T"})).collect();
                for (name, _) in groups.iter().cycle() {
                    let written = server.try_send(
                        "POST",
                        "/v1/events",
                        &[],
                        json!({ "events": events }).to_string().as_bytes(),
                    );
                    if written.and(replay(&server, name)).is_err() {
                        break;
                    }
                    std::thread::sleep(Duration::from_millis(10));
                }
            });
            block_on(async {
                let kill = async {
                    while handled() < enough {
                        tokio::time::sleep(Duration::from_millis(1)).await;
                    }
                    server.signal(Signal::KILL);
                };
                tokio::select! { () = consume(&server) => {}, () = kill => {} }
            });
        });
        assert!(server.restart(&environment));
    }

    let written = server.events("/v1/events?category=load");
    let written: BTreeSet<_> = written
        .iter()
        .map(|event| (event["stream"].as_str().unwrap().to_owned(), event["revision"].as_u64().unwrap()))
        .collect();
    for (name, handled) in &groups {
        let (group, mut handled) = (format!("$ce-load/{name}"), handled.lock().unwrap());
        server.run(&["group", "update", "$ce-load", name, "--strategy", "round-robin"]);
        while {
            let status = server.get(&format!("/v1/groups/{group}")).ok();
            status["lag"] != 0 || status["parked"] != 0
        } {
            replay(&server, name).unwrap();
            let events = pull(&server, &group, "limit=1000&wait=0s");
            handled.extend(events.iter().map(|event| {
                (event["stream"].as_str().unwrap().to_owned(), event["revision"].as_u64().unwrap())
            }));
            server.post(&format!("/v1/groups/{group}/ack"), json!({"ids": each(&events, "ack")}));
        }
        assert!(*handled == written, "{name} handled {} of {}", handled.len(), written.len());
    }
}
