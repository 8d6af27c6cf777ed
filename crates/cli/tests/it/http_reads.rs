//! Reading over HTTP.

use arrow_array::cast::AsArray;
use arrow_array::types::{Int64Type, TimestampMicrosecondType};
use arrow_array::{Array, RecordBatch};
use arrow_ipc::reader::StreamReader;
use serde_json::{Value, json};

use crate::server::{Server, each};

#[test]
fn a_stream_can_be_read_by_type_with_true_revisions_and_from_a_time() {
    let server = Server::start();
    let event = |n: u64| {
        let (name, data) =
            if n.is_multiple_of(2) { ("Small", String::new()) } else { ("Large", "x".repeat(100_000)) };
        json!({"type": name, "data": data, "time": format!("2020-01-01T{:02}:{:02}:00Z", n / 60, n % 60)})
    };
    server.post("/v1/streams/a", json!({"events": (0..100).map(event).collect::<Vec<_>>()})).ok();

    let small = server.get("/v1/streams/a?type=Small");
    assert_eq!(small.header("annals-revision"), "99");
    assert_eq!(
        each(&crate::server::json_lines(&small.body), "revision"),
        (0..100).step_by(2).collect::<Value>()
    );
    for since in
        ["2020-01-01T01:00:00Z", "2020-01-01T00:59:01", "2020-01-01T02:00+01:00", "2020-01-01T02:00%2B01:00"]
    {
        assert_eq!(
            each(&server.events(&format!("/v1/streams/a?since={since}")), "revision"),
            (60..100).collect::<Value>()
        );
    }
    assert_eq!(server.events("/v1/events?until=2020-01-01T00:03:00Z").len(), 3);
}

#[test]
fn bounds_are_exclusive_in_both_directions() {
    let server = Server::start();
    server.append("a", &["T"; 10]);
    let read = |path, field| each(&server.events(path), field);
    assert_eq!(read("/v1/streams/a?after=2&before=6", "revision"), json!([3, 4, 5]));
    assert_eq!(read("/v1/streams/a?after=2&before=6&direction=backwards&limit=2", "revision"), json!([5, 4]));
    assert_eq!(read("/v1/events?after=9", "position"), json!([10, 11]));
    assert_eq!(read("/v1/events?before=4&direction=backwards", "position"), json!([3, 2]));
    server.get("/v1/events?after=12").problem(400, &["beyond", "11"]);
}

#[test]
fn as_of_shows_the_log_as_it_stood() {
    let server = Server::start();
    server.append("a", &["Before"]);
    let then = server.events("/v1/events")[0]["recorded"].as_str().unwrap().to_owned();
    server.append("a", &["After"]);
    assert_eq!(each(&server.events(&format!("/v1/streams/a?as_of={then}")), "type"), json!(["Before"]));
    assert_eq!(server.get(&format!("/v1/events?as_of={then}")).header("annals-position"), "2");
}

#[test]
fn selectors_combine_and_system_streams_are_asked_for() {
    let server = Server::start();
    let events = json!([
        {"stream": "order-1", "type": "A", "tags": ["x", "y"], "correlation": "c"},
        {"stream": "order-2", "type": "B", "tags": ["x"]},
        {"stream": "cart-1", "type": "A", "metadata": {"$correlationId": "c"}},
        {"stream": "$own", "type": "A"},
    ]);
    server.post("/v1/events", json!({ "events": events })).ok();
    let streams = |query: &str| each(&server.events(&format!("/v1/events?{query}")), "stream");
    assert_eq!(streams("category=order&stream=cart-1&type=A"), json!(["order-1", "cart-1"]));
    assert_eq!(streams("tag=x&tag=y"), json!(["order-1"]));
    assert_eq!(streams("correlation=c"), json!(["order-1", "cart-1"]));
    assert_eq!(streams("type=A&system=true"), json!(["order-1", "cart-1", "$own"]));
    server.get("/v1/events?category=order-1").problem(400, &["hyphen"]);
    server.get("/v1/events?tags=x").problem(400, &["tags", "tag,"]);
    server.get("/v1/streams/order-1?limit=many").problem(400, &["limit", "many"]);
}

#[test]
fn a_built_in_stream_shows_its_targets_with_their_links() {
    let server = Server::start();
    server.append("order-1", &["A"]);
    server.append("order-2", &["B"]);
    server.send("DELETE", "/v1/streams/order-1", &[], "");
    let [gone, live] = &server.events("/v1/streams/$ce-order")[..] else { panic!() };
    assert_eq!((&gone["type"], &gone["stream"]), (&json!("$>"), &json!("$ce-order")));
    assert_eq!(
        (&live["type"], &live["link"]),
        (&json!("B"), &json!({"stream": "$ce-order", "revision": 1, "position": 3}))
    );
    assert_eq!(each(&server.events("/v1/streams/$ce-order?resolve=false"), "type"), json!(["$>", "$>"]));
}

#[test]
fn arrow_has_the_same_events_as_json() {
    let server = Server::start();
    let events = json!([
        {"type": "A", "data": {"n": 1}, "metadata": [1], "tags": ["x", "y"], "correlation": "c", "time": "1970-01-01T00:00:01Z"},
        {"type": "B", "data_base64": "AP8="},
    ]);
    server.post("/v1/streams/a", json!({ "events": events })).ok();
    server.append("b", &["T"; 3000]);
    let read = |path| {
        let answer = server.send("GET", path, &[("accept", "application/vnd.apache.arrow.stream")], "");
        StreamReader::try_new(&answer.body[..], None)
            .unwrap()
            .collect::<Result<Vec<RecordBatch>, _>>()
            .unwrap()
    };

    let batches = read("/v1/events");
    let positions =
        batches.iter().flat_map(|batch| batch["position"].as_primitive::<Int64Type>().values().to_vec());
    assert_eq!(positions.collect::<Value>(), each(&server.events("/v1/events"), "position"));
    let first = &batches[0];
    let text = |column: &str| first[column].as_string::<i32>().iter().take(2).collect::<Vec<_>>();
    assert_eq!((text("data"), text("metadata")), (vec![Some(r#"{"n":1}"#), None], vec![Some("[1]"), None]));
    assert_eq!((text("type"), text("correlation")), (vec![Some("A"), Some("B")], vec![Some("c"), None]));
    assert_eq!(first["data_bytes"].as_binary::<i32>().value(1), [0, 255]);
    assert_eq!(first["tags"].as_list::<i32>().value(0).len(), 2);
    assert_eq!(first["time"].as_primitive::<TimestampMicrosecondType>().value(0), 1_000_000);
    assert!(read("/v1/events?type=Nothing").is_empty());
}

#[test]
fn damage_met_in_mid_answer_cuts_it_short_and_the_command_says_where() {
    let mut server = Server::start();
    server.append("a", &["T"; 2000]);
    server.append("a", &["Doomed"]);
    server.append("a", &["T"; 40_000]);
    server.append("a", &["T"]);
    server.signal(rustix::process::Signal::TERM);
    server.child.wait().unwrap();
    let segment = server.folder.path().join("annals-data/log/00000000-00000000000000000001.log");
    let mut bytes = std::fs::read(&segment).unwrap();
    let at = bytes.windows(6).position(|window| window == b"Doomed").unwrap();
    bytes[at] ^= 1;
    std::fs::write(segment, bytes).unwrap();

    assert!(server.restart(&[]));
    assert!(server.try_send("GET", "/v1/events", &[], &[]).is_err());
    crate::server::assert_says(
        &server.fail(&["export", "--to", "all.jsonl"]),
        &["00000001.log", "position 2002"],
    );
    assert!(!server.folder.path().join("all.jsonl").exists());
}

/// The access table calls each of its operations.
#[test]
fn the_openapi_document_is_whole() {
    let server = Server::start();
    let answer = server.get("/openapi.json");
    let document = answer.ok();
    for reference in answer.text().split("\"#/components/schemas/").skip(1) {
        let name = reference.split('"').next().unwrap();
        assert!(document["components"]["schemas"].get(name).is_some(), "{name} is not defined");
    }
    server.get("/v1/nothing").problem(404, &["/openapi.json"]);
}
