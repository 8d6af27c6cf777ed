//! Subscriptions, as server-sent events and over gRPC.

use kurrentdb::{
    StreamPosition, SubscribeToAllOptions, SubscribeToStreamOptions, SubscriptionEvent, SubscriptionFilter,
};
use serde_json::{Value, json};

use crate::rust_client::{block_on, connect};
use crate::server::{Message, Messages, Server};

/// The name and id of each of the next messages.
fn next(messages: &mut Messages, count: usize) -> Value {
    messages.take(count).map(|Message { name, id, .. }| json!([name, id])).collect()
}

#[test]
fn a_subscription_catches_up_goes_live_and_resumes_from_its_last_id() {
    let server = Server::start();
    server.append("a", &["A", "B"]);
    let mut messages = server.subscribe("/v1/streams/a", &[]);
    assert_eq!(next(&mut messages, 3), json!([["", 0], ["", 1], ["caught-up", 1]]));
    let mut live_only = server.subscribe("/v1/streams/a?after=end", &[]);
    server.append("b", &["Other"]);
    server.append("a", &["C"]);
    assert_eq!(messages.next().unwrap().data["type"], "C");
    assert_eq!(live_only.find(|message| message.name.is_empty()).unwrap().id, Some(2));

    let mut resumed = server.subscribe("/v1/events?stream=a&after=1&limit=2", &[("last-event-id", "2")]);
    assert_eq!(next(&mut resumed, 9), json!([["", 3], ["", 5]]));
    let beyond = [("accept", "text/event-stream"), ("last-event-id", "99")];
    server.send("GET", "/v1/events", &beyond, "").problem(400, &["beyond"]);
}

#[test]
fn a_tombstone_ends_a_subscription_with_the_reason() {
    let server = Server::start();
    let mut messages = server.subscribe("/v1/streams/a", &[]);
    assert_eq!(next(&mut messages, 1), json!([["caught-up", null]]));
    server.send("DELETE", "/v1/streams/a?tombstone=true", &[], "");
    let [tombstone, end] = &messages.collect::<Vec<_>>()[..] else { panic!() };
    assert_eq!(
        (&tombstone.data["type"], &*end.name, &end.data["status"]),
        (&json!("$streamDeleted"), "error", &json!(410))
    );
}

#[test]
fn a_filter_that_matches_nothing_still_reaches_the_head() {
    let server = Server::start();
    server.append("a", &["T"; 10]);
    let mut over_http = server.subscribe("/v1/events?type=Nothing", &[]);
    assert_eq!(next(&mut over_http, 2), json!([["checkpoint", 11], ["caught-up", 11]]));

    block_on(async {
        let filter = SubscriptionFilter::on_event_type().regex("^Nothing$");
        let options = SubscribeToAllOptions::default().position(StreamPosition::Start).filter(filter);
        let mut over_grpc = connect(&server).subscribe_to_all(&options).await;
        let mut next = async || over_grpc.next_subscription_event().await.unwrap();
        assert!(matches!(next().await, SubscriptionEvent::Confirmed(_)));
        assert!(matches!(next().await, SubscriptionEvent::Checkpoint(at) if at.commit == 11));
        assert!(matches!(next().await, SubscriptionEvent::CaughtUp(_)));
        server.append("a", &["T"; 3]);
        assert!(matches!(next().await, SubscriptionEvent::Checkpoint(at) if at.commit == 14));
    });
    assert_eq!(next(&mut over_http, 1), json!([["checkpoint", 14]]));
}

#[test]
#[cfg(target_os = "linux")]
fn a_subscriber_that_stops_reading_misses_nothing_and_costs_nobody() {
    const EVENTS: u64 = 500_000;
    const EVENT_BYTES: u64 = 600;

    let server = Server::start_with(&[("ANNALS_CACHE", "16")]);
    let in_order = |messages: Messages| {
        let revisions = messages.filter(|message| message.name.is_empty()).map(|message| message.id.unwrap());
        revisions.take(EVENTS as usize).eq(0..EVENTS)
    };
    let (stalled, keeping_up) =
        (server.subscribe("/v1/streams/a", &[]), server.subscribe("/v1/streams/a", &[]));
    block_on(async {
        let options = SubscribeToStreamOptions::default().start_from(StreamPosition::Start);
        let mut stalled_grpc = connect(&server).subscribe_to_stream("a", &options).await;
        while !matches!(stalled_grpc.next_subscription_event().await.unwrap(), SubscriptionEvent::CaughtUp(_))
        {
        }

        let keeping_up = std::thread::spawn(move || in_order(keeping_up));
        let batch =
            json!({"events": vec![json!({"type": "T", "data": "x".repeat(EVENT_BYTES as usize)}); 1000]})
                .to_string();
        (0..EVENTS / 1000).for_each(|_| drop(server.send("POST", "/v1/streams/a", &[], &batch).ok()));
        assert!(keeping_up.join().unwrap());

        for revision in 0..EVENTS {
            assert_eq!(stalled_grpc.next().await.unwrap().get_original_event().revision, revision);
        }
    });
    assert!(in_order(stalled));

    let status = std::fs::read_to_string(format!("/proc/{}/status", server.child.id())).unwrap();
    let peak_kib: u64 =
        status.split("VmHWM:").nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap();
    assert!(peak_kib * 1024 < EVENTS * EVENT_BYTES / 2, "the server held {peak_kib} KiB");
}
