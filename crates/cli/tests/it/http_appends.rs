//! Writing over HTTP.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Barrier;
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};

use crate::server::{Server, assert_says, each};

const ID: &str = "11111111-1111-1111-1111-111111111111";

#[test]
fn an_append_is_checked_against_its_expectation() {
    let server = Server::start();
    let append = |expected: Value| {
        server.post("/v1/streams/order-1", json!({"expected": expected, "events": [{"type": "T"}]}))
    };
    assert_eq!(append(json!("exists")).problem(409, &["does not exist"])["actual"], "none");
    assert_eq!(append(json!("none")).ok(), json!({"revision": 0, "position": 2}));
    assert_eq!(append(json!(0)).ok(), json!({"revision": 1, "position": 3}));
    let stale = append(json!(0)).problem(409, &["order-1", "revision 1"]);
    assert_eq!((&stale["expected"], &stale["actual"]), (&json!(0), &json!(1)));
    assert_eq!(append(json!("none")).problem(409, &[])["expected"], "none");
    assert_eq!(append(json!("any")).ok()["revision"], 2);
}

#[test]
fn an_event_reads_back_as_it_was_sent_digit_for_digit() {
    let server = Server::start();
    let body = format!(
        "{{\"events\": [{{\"type\": \"A \\\"b\\\"\", \"id\": \"{ID}\", \"data\": {{\r\n\"n\": 1.10, \"big\": 123456789012345678901234567890}},
        \"metadata\": {{\"e\": 1E400}}, \"time\": \"2020-01-01T01:00:00.5+01:00\", \"tags\": [\"a\", \"b\"], \"correlation\": \"c\", \"causation\": \"d\"}},
        {{\"type\": \"Binary\", \"data_base64\": \"AP8=\", \"metadata_base64\": \"/w==\"}}, {{\"type\": \"Null\", \"data\": null}}, {{\"type\": \"Bare\"}}]}}"
    );
    server.send("POST", "/v1/streams/%C3%A5%2Fb%20c", &[], &body).ok();

    let answer = server.get("/v1/streams/%C3%A5%2Fb%20c");
    let (first, rest) = answer.text().split_once('\n').unwrap();
    let (start, end) = first.split_once(r#","recorded":"#).unwrap();
    assert_eq!(
        start,
        format!(
            r#"{{"stream":"å/b c","revision":0,"position":2,"id":"{ID}","type":"A \"b\"","time":"2020-01-01T00:00:00.5Z""#
        )
    );
    assert!(end.ends_with(r#""data":{  "n": 1.10, "big": 123456789012345678901234567890},"metadata":{"e": 1E400},"tags":["a","b"],"correlation":"c","causation":"d"}"#), "{end}");
    let rest = crate::server::json_lines(rest.as_bytes());
    assert_eq!(
        (&rest[0]["data_base64"], &rest[0]["metadata_base64"], rest[0].get("data")),
        (&json!("AP8="), &json!("/w=="), None)
    );
    assert_eq!((rest[1].get("data"), &rest[2]["data"]), (Some(&Value::Null), &json!({})));
    assert_eq!(rest[2]["time"], rest[2]["recorded"]);
}

#[test]
fn a_retry_is_stored_once_though_its_id_is_in_another_stream_and_the_server_was_killed() {
    let mut server = Server::start();
    let append = |server: &Server, stream: &str, expected: Value| {
        server
            .post(
                &format!("/v1/streams/{stream}"),
                json!({"expected": expected, "events": [{"type": "T", "id": ID}]}),
            )
            .ok()
    };
    let (a, b) = (append(&server, "a", json!("any")), append(&server, "b", json!("any")));
    assert_eq!(append(&server, "b", json!("any")), b);
    server.append("other", &["T"; 50_000]);
    assert!(server.restart(&[]));
    assert_eq!((append(&server, "a", json!("any")), append(&server, "b", json!("none"))), (a, b));
    assert_eq!(server.events("/v1/events?stream=a&stream=b").len(), 2);
    assert_eq!(append(&server, "a", json!(0))["revision"], 1);
}

#[test]
fn deleting_nothing_succeeds_and_a_delete_conflict_gives_both_revisions() {
    let server = Server::start();
    assert_eq!(server.send("DELETE", "/v1/streams/unwritten", &[], "").status, 204);
    assert_eq!(server.events("/v1/events?system=true&hidden=true").len(), 1);

    server.append("a", &["T"]);
    let conflict = server.send("DELETE", "/v1/streams/a?expected=7", &[], "").problem(409, &[]);
    assert_eq!((&conflict["expected"], &conflict["actual"]), (&json!(7), &json!(0)));
    assert_eq!(server.events("/v1/streams/a").len(), 1);
}

#[test]
fn a_deleted_stream_is_missing_until_written_and_a_tombstone_is_for_good() {
    let server = Server::start();
    server.append("a", &["Old"]);
    assert_eq!(server.send("DELETE", "/v1/streams/a?expected=0", &[], "").status, 204);
    server.get("/v1/streams/a").problem(404, &["a"]);
    assert_eq!((server.events("/v1/events").len(), server.events("/v1/events?hidden=true").len()), (0, 1));
    assert_eq!(server.append("a", &["New"])["revision"], 1);
    assert_eq!(each(&server.events("/v1/streams/a"), "type"), json!(["New"]));

    assert_eq!(server.send("DELETE", "/v1/streams/a?tombstone=true", &[], "").status, 204);
    server.get("/v1/streams/a").problem(410, &["for good"]);
    server.post("/v1/streams/a", json!({"events": [{"type": "T"}]})).problem(410, &["for good"]);
}

#[test]
fn metadata_hides_events_and_relaxing_it_brings_them_back() {
    let server = Server::start();
    server.append("a", &["A", "B", "C"]);
    assert_eq!(server.get("/v1/streams/a/metadata").ok(), json!({}));
    server.send("PUT", "/v1/streams/a/metadata?expected=none", &[], r#"{"$maxCount": 1, "own": true}"#).ok();
    assert_eq!(server.get("/v1/streams/a/metadata").ok(), json!({"$maxCount": 1, "own": true}));
    assert_eq!(each(&server.events("/v1/streams/a"), "type"), json!(["C"]));
    server.send("PUT", "/v1/streams/a/metadata", &[], r#"{"$maxAge": "1h"}"#).problem(400, &["$maxAge"]);
    server.send("PUT", "/v1/streams/a/metadata", &[], r#"{"$tb": 1}"#).ok();
    assert_eq!(each(&server.events("/v1/streams/a"), "type"), json!(["B", "C"]));
}

#[test]
fn an_append_over_several_streams_is_all_or_nothing_and_can_check_another() {
    let server = Server::start();
    server.append("c", &["T"; 4]);
    let append = |revision: u64| {
        let events = [("a", "1"), ("b", "2"), ("a", "3")]
            .map(|(stream, name)| json!({"stream": stream, "type": name}));
        server
            .post("/v1/events", json!({"events": events, "checks": [{"stream": "c", "expected": revision}]}))
    };
    assert_eq!(append(2).problem(409, &["stream c"])["stream"], "c");
    assert_eq!(server.events("/v1/events").len(), 4);

    assert_eq!(append(3).ok(), json!({"position": 8}));
    let events = server.events("/v1/events?after=5");
    assert_eq!(
        (each(&events, "type"), each(&events, "position")),
        (json!(["1", "2", "3"]), json!([6, 7, 8]))
    );
    assert_eq!(each(&events, "revision"), json!([0, 0, 1]));
}

/// Sixteen clients each book their seat if it is free. Returns the bookings and the conflicts.
fn race_for_seats(
    server: &Server,
    seat_of: impl Fn(usize) -> String + Sync,
    barrier: Option<&Barrier>,
) -> (usize, usize) {
    let book = |client: usize| {
        if barrier.is_none() {
            thread::sleep(Duration::from_micros(client as u64 * 60));
        }
        let tag = seat_of(client);
        let read = server.get(&format!("/v1/events?tag={tag}"));
        barrier.map(Barrier::wait);
        let fail_if = json!({"query": [{"tags": [tag]}], "after": read.header("annals-position").parse::<u64>().unwrap()});
        let events = json!([{"stream": format!("client-{client}"), "type": "Booked", "tags": [tag]}]);
        read.body
            .is_empty()
            .then(|| server.post("/v1/events", json!({"events": events, "fail_if": fail_if})).status)
    };
    let statuses: Vec<_> = thread::scope(|threads| {
        let clients: Vec<_> = (0..16).map(|client| threads.spawn(move || book(client))).collect();
        clients.into_iter().filter_map(|client| client.join().unwrap()).collect()
    });
    let count = |wanted| statuses.iter().filter(|status| **status == wanted).count();
    assert_eq!(count(200) + count(409), statuses.len());
    (count(200), count(409))
}

#[test]
fn racing_conditional_appends_book_a_seat_once_and_distinct_seats_never_conflict() {
    let (server, barrier) = (Server::start(), Barrier::new(16));
    for round in 0..500 {
        assert_eq!(race_for_seats(&server, |_| format!("seat:together-{round}"), Some(&barrier)), (1, 15));
        assert_eq!(race_for_seats(&server, |_| format!("seat:staggered-{round}"), None).0, 1);
        let barrier = Some(&barrier).filter(|_| round % 2 == 0);
        assert_eq!(race_for_seats(&server, |client| format!("seat:{round}-{client}"), barrier), (16, 0));
    }
    assert_eq!(server.events("/v1/events").len(), 500 * 18);
}

#[test]
fn a_malformed_append_says_why_and_stores_nothing() {
    let server = Server::start();
    let nested = |depth| {
        format!(r#"{{"events": [{{"type": "T", "data": {}{}}}]}}"#, "[".repeat(depth), "]".repeat(depth))
    };
    let cases: &[(&str, u16, &[&str])] = &[
        ("{", 400, &["JSON"]),
        (r#"{"expect": 3, "events": []}"#, 400, &["expect"]),
        (r#"{"expected": -1, "events": []}"#, 400, &["a revision"]),
        (r#"{"events": [{"type": "T"}, {"data": 1}]}"#, 400, &["type"]),
        (r#"{"events": [{"type": "T"}, {"type": ""}]}"#, 400, &["events[1]", "empty"]),
        (r#"{"events": [{"type": "T", "id": "7"}]}"#, 400, &["UUID"]),
        (r#"{"events": [{"type": "T", "data": {"a": 01}}]}"#, 400, &["JSON"]),
        (r#"{"events": [{"type": "T", "time": "noon"}]}"#, 400, &["time", "noon"]),
        (r#"{"events": [{"type": "T", "stream": "b"}]}"#, 400, &["another stream"]),
        (r#"{"events": [{"type": "T", "data": 1, "data_base64": ""}]}"#, 400, &["both"]),
        (&nested(101), 400, &["100 levels"]),
        (&nested(1_000_000), 400, &["100 levels"]),
        (&json!({"events": [{"type": "T", "data": "x".repeat(16 << 20)}]}).to_string(), 413, &["16777216"]),
        (&json!({"events": [{"type": "x".repeat(1025)}]}).to_string(), 400, &["1024"]),
        (&json!({"events": vec![json!({"type": "T"}); 100_001]}).to_string(), 400, &["100000"]),
    ];
    for (body, status, words) in cases {
        server.send("POST", "/v1/streams/a", &[], body).problem(*status, words);
    }
    server.post("/v1/streams/a?expected=3", json!({"events": []})).problem(400, &["expected"]);
    server.post("/v1/streams/$et-Foo", json!({"events": [{"type": "T"}]})).problem(403, &["$by_event_type"]);
    server.post("/v1/events", json!({"events": [{"type": "T"}]})).problem(400, &["stream"]);
    assert_eq!(server.events("/v1/events?system=true").len(), 1);
    server.send("POST", "/v1/streams/a", &[], &nested(100)).ok();
}

#[test]
fn a_body_past_the_limit_is_refused_before_it_is_sent() {
    let server = Server::start();
    let mut socket = TcpStream::connect(&server.address).unwrap();
    socket
        .write_all(b"POST /v1/events HTTP/1.1\r\nHost: localhost\r\nContent-Length: 67108865\r\n\r\n")
        .unwrap();
    let mut answer = String::new();
    socket.read_to_string(&mut answer).unwrap();
    assert_says(&answer, &["413", "67108864"]);
}
