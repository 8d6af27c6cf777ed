//! Read models as their users meet them: the examples, freshness, versions, upcasters and access.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread;
use std::time::Duration;

use jiff::Timestamp;
use rustix::process::Signal;
use serde_json::{Value, json};
use uuid::Uuid;

use crate::server::{Server, assert_says, each, sized};

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/models");

/// A row for each event. `more` is further keys.
fn copying(handler: &str, more: &str) -> String {
    format!(
        "export default {{
           schema: 'create table seen (position integer primary key, type text, data json)',
           on: {{ $any(db, e) {{ {handler}; db.run('insert into seen values (:position, :type, :data)', e) }} }},
           views: {{ count: 'select count(*) as n from seen', all: 'select type, data from seen' }},
           {more}
         }}"
    )
}

impl Server {
    /// Returns the changes.
    fn apply_files(&self, files: &[(&str, &str)]) -> Vec<Value> {
        let files: Value = files.iter().copied().collect();
        self.post("/v1/definitions", json!({"files": files})).ok()["changes"].as_array().unwrap().clone()
    }

    fn ask(&self, path: &str) -> Value {
        self.get(&format!("/v1/models/{path}{}_wait=4m", if path.contains('?') { '&' } else { '?' })).ok()
    }

    fn count(&self, model: &str) -> u64 {
        self.ask(&format!("{model}/views/count"))["rows"][0]["n"].as_u64().unwrap()
    }

    fn consumer_names(&self) -> Value {
        each(self.get("/v1/consumers").ok().as_array().unwrap(), "name")
    }

    fn until_switched(&self) {
        self.eventually(|| (!self.consumer_names().to_string().contains("@next")).then_some(()));
    }

    fn model_files(&self) -> Vec<std::path::PathBuf> {
        let files = std::fs::read_dir(self.folder.path().join("annals-data/models"))
            .unwrap()
            .map(|file| file.unwrap().path());
        files.filter(|path| path.extension().unwrap() == "db").collect()
    }
}

fn time(value: &Value) -> Timestamp {
    value.as_str().unwrap().parse().unwrap()
}

#[test]
fn the_users_example_searches_and_gains_a_view_with_no_rebuild() {
    let server = Server::start();
    server.run(&["append", "user-1", "UserRegistered", r#"{"first": "Ola", "last": "Nordmann"}"#]);
    server.run(&["apply", EXAMPLES]);
    server.run(&[
        "append",
        "user-2",
        "UserCreated",
        r#"{"name": "Zoë"}"#,
        "--time",
        "2020-01-02T03:04:05Z",
        "--wait-for",
        "users",
    ]);
    assert_eq!(
        each(&server.run_json(&["query", "users", "--search", "ol"]), "name"),
        json!(["Ola Nordmann"])
    );
    let named = server.run(&["query", "users", "--view", "named", "--param", "name=Zoë", "--format", "csv"]);
    assert_eq!(named, "id,since\nuser-2,2020-01-02T03:04:05.000000Z\n");
    assert_eq!(
        server.run_json(&["query", "users", "select :n + count(*) as n from users", "-p", "n:=1"]),
        [json!({"n": 3})]
    );

    let (files, text) =
        (server.model_files(), std::fs::read_to_string(format!("{EXAMPLES}/users.model.js")).unwrap());
    let text = text.replace(
        "views: {",
        "// More.\n  roles: ['staff'],\n  views: {\n    count: 'select count(*) as n from users',",
    );
    server.write_file("users.model.js", text);
    assert_eq!(
        server.run_json(&["apply", "users.model.js"]),
        [json!({"kind": "model", "name": "users", "change": "updated", "note": null})]
    );
    assert_eq!(
        (server.count("users"), server.model_files(), server.consumer_names()),
        (2, files, json!(["causes", "users"]))
    );
}

#[test]
fn the_graph_example_follows_causes_and_effects_and_ends_on_a_cycle() {
    let server = Server::start();
    let id = |letter: char| Uuid::from_u128(letter as u128);
    let event = |(letter, cause): (char, Option<char>)| json!({"type": letter, "id": id(letter), "causation": cause.map(id)});
    let events = [
        ('A', None),
        ('B', Some('A')),
        ('C', Some('A')),
        ('D', Some('C')),
        ('X', Some('Y')),
        ('Y', Some('X')),
    ];
    server.post("/v1/streams/s", json!({"events": events.map(event)})).ok();
    server.run(&["apply", EXAMPLES]);
    let found = |view: &str, letter| {
        each(
            server.ask(&format!("causes/views/{view}?id={}", id(letter)))["rows"].as_array().unwrap(),
            "type",
        )
    };
    assert_eq!(
        [found("effects", 'A'), found("causes", 'D'), found("effects", 'X')],
        [json!(["B", "C", "D"]), json!(["C", "A"]), json!(["Y", "X"])]
    );
}

#[test]
fn a_star_follows_a_path_of_any_length_and_a_walk_that_explodes_is_stopped() {
    let server = Server::start();
    let id = |n: u128| Uuid::from_u128(n + 1);
    let events: Value = (1..=80).map(|n| json!({"type": "T", "id": id(n), "causation": id(n - 1)})).collect();
    server.post("/v1/streams/s", json!({"events": events})).ok();
    let dense = "export default { into: 'graph', on: {}, schema: 'UNWIND range(1, 9) AS n CREATE (:N {n: n}); MATCH (a), (b) CREATE (a)-[:K]->(b)' }";
    server.apply_files(&[("dense.model.js", dense)]);
    server.run(&["apply", EXAMPLES]);
    let ask = |model: &str, query: String| {
        server.post(&format!("/v1/models/{model}/query?_wait=4m&_timeout=1m"), json!({"query": query}))
    };
    for (hops, count) in [
        ("[*]", 80),
        ("[r:CAUSED * ]", 80),
        ("[:CAUSED*60..]", 21),
        ("[*..]", 80),
        ("[*..7]", 7),
        ("[*3]", 1),
    ] {
        let query = format!(
            "MATCH (:Event {{id: '{}'}})-{hops}->(e) RETURN count(*) AS n, [1, 2][1..] AS rest",
            id(0)
        );
        assert_eq!(ask("causes", query).ok()["rows"], json!([{"n": count, "rest": [2]}]), "{hops}");
    }
    ask("dense", "MATCH (:N {n: 1})-[*]->(e) RETURN DISTINCT e.n".to_owned())
        .problem(400, &["bound its hops"]);
    ask("dense", "CREATE (:N)".to_owned()).problem(400, &["append an event instead"]);
}

#[test]
fn text_that_reads_as_a_number_is_refused_where_the_query_does_not_give_it_a_type() {
    let server = Server::start();
    server.append("s", &["7"]);
    server.apply_files(&[("m.model.js", &copying("", ""))]);
    let ask = |rest: &str, x: Value| {
        server.post(
            "/v1/models/m/query?_wait=4m",
            json!({"query": format!("select position * 9 as p from seen {rest}"), "params": {"x": x}}),
        )
    };
    for rest in [
        "where position * 9 > :x",
        "where p >= :x",
        "group by 1 having count(*) + 6 = :x",
        "group by 1 having :x < sum(p)",
        "where 9 * position between :x and 99",
    ] {
        ask(rest, json!("7")).problem(400, &["cast(:x as numeric)"]);
        assert_eq!(ask(rest, json!(7)).ok()["rows"], json!([{"p": 18}]), "{rest}");
    }
    for rest in [
        "where seen.position < :x",
        "where type = :x",
        "where lower(type) = :x",
        "where p > cast(:x as numeric)",
        "limit :x",
    ] {
        assert_eq!(ask(rest, json!("7")).ok()["rows"], json!([{"p": 18}]), "{rest}");
    }
}

#[test]
fn a_rebuild_under_uneven_writers_misses_nothing() {
    let (server, acknowledged) = (Server::start(), AtomicU64::new(0));
    let body = |count: usize| json!({"events": vec![json!({"type": "T"}); count]});
    server.apply_files(&[("m.model.js", &copying("", ""))]);
    let is_done = AtomicBool::new(false);
    thread::scope(|threads| {
        for writer in 1..32 {
            let (server, acknowledged, is_done) = (&server, &acknowledged, &is_done);
            threads.spawn(move || {
                let mut random = fastrand::Rng::with_seed(writer);
                while !is_done.load(Ordering::Relaxed) {
                    let count = if random.u8(..40) == 0 { 2000 } else { 1 };
                    server.post(&format!("/v1/streams/s-{writer}"), body(count)).ok();
                    acknowledged.fetch_add(count as u64, Ordering::Relaxed);
                    thread::sleep(Duration::from_millis(50));
                }
            });
        }
        let (mut slow, text) = (TcpStream::connect(&server.address).unwrap(), body(500).to_string());
        let head = format!(
            "POST /v1/streams/slow HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\ncontent-length: {}\r\n\r\n",
            text.len()
        );
        slow.write_all((head + &text[..100]).as_bytes()).unwrap();
        for _ in 0..sized(2, 10) {
            server.send("POST", "/v1/consumers/model/m/reset", &[], "");
            thread::sleep(Duration::from_secs(1));
        }
        let mut answer = String::new();
        let sent = slow.write_all(&text.as_bytes()[100..]).and_then(|()| slow.read_to_string(&mut answer));
        is_done.store(true, Ordering::Relaxed);
        assert!(sent.is_ok() && answer.starts_with("HTTP/1.1 200"), "{answer}");
    });
    assert_eq!(server.count("m"), acknowledged.load(Ordering::Relaxed) + 500);
    server.until_switched();
    assert_eq!(server.count("m"), acknowledged.into_inner() + 500);
}

#[test]
fn a_fresh_query_needs_no_event_of_its_own_and_its_time_moves_on_an_idle_log() {
    let server = Server::start();
    server.apply_files(&[("m.model.js", &copying("", "from: { categories: ['in'] }"))]);
    let at = |position: u64| server.ask(&format!("m/views/count?_fresh={position}"));
    assert_eq!(at(server.head())["rows"], json!([{"n": 0}]));
    let ignored = server.append("other", &["T"])["position"].as_u64().unwrap();
    assert_eq!(at(ignored)["position"], ignored);
    server.post("/v1/streams/in-1", json!({"expected": 3, "events": [{"type": "T"}]})).problem(409, &[]);
    assert_eq!(server.count("m"), 0);
    server
        .get(&format!("/v1/models/m/views/count?_fresh={}", ignored + 1))
        .problem(400, &["beyond the log's head"]);

    let before = Timestamp::now().round(jiff::Unit::Microsecond).unwrap();
    assert!(time(&server.ask("m/views/count?_fresh=any")["complete_as_of"]) >= before);
    assert_eq!(server.head(), ignored);
}

#[test]
fn a_model_that_is_stuck_says_so_and_an_append_that_waits_for_it_is_still_committed() {
    let server = Server::start();
    server.apply_files(&[
        ("bad.model.js", &copying("if (e.type === 'Bad') throw new Error('no')", "")),
        ("good.model.js", &copying("", "")),
    ]);
    server.append("s", &["T"]);
    let event = json!({"events": [{"type": "Bad"}]});
    server.post("/v1/streams/s?wait_for=good,nobody", event.clone()).problem(404, &["no model named nobody"]);
    let answer = server.post("/v1/streams/s?wait_for=good,bad&wait=4m", event).ok();
    assert_eq!(
        [&answer["committed"], &answer["position"], &each(answer["behind"].as_array().unwrap(), "name")],
        [&json!(true), &json!(server.head()), &json!(["bad"])]
    );
    assert_says(
        answer["behind"][0]["error"].as_str().unwrap(),
        &["event 1 of s", "bad.model.js:3: Error: no"],
    );

    server.append("s", &["T"]);
    assert_eq!(server.get("/v1/models/bad/views/count").problem(503, &["Error: no"])["lag"], 2);
    let stuck_at = time(&server.events("/v1/streams/s")[1]["recorded"]) - Duration::from_micros(1);
    for _ in 0..2 {
        let stale = server.ask("bad/views/count?_fresh=any");
        assert_eq!((&stale["rows"][0]["n"], time(&stale["complete_as_of"])), (&json!(1), stuck_at));
    }
    server.apply_files(&[("bad.model.js", &copying("", ""))]);
    assert_eq!(server.count("bad"), 3);

    server.run(&["consumers", "pause", "model", "good"]);
    let waited = server
        .post("/v1/events?wait_for=good&wait=10ms", json!({"events": [{"stream": "s", "type": "T"}]}))
        .ok();
    assert_eq!(waited["behind"][0]["state"], "paused");
    server.get("/v1/models/good/views/count?_wait=10ms").problem(503, &["it is paused"]);
}

#[test]
fn queries_see_the_old_version_until_one_switch_though_the_server_is_killed_halfway() {
    const EVENTS: u64 = 100_000;
    let version = |number: u8| {
        copying("for (let i = 0; i < 100; i++);", "")
            .replace("count(*) as n", &format!("count(*) as n, {number} as version"))
            .replace(":type", &number.to_string())
    };
    let mut server = Server::start();
    server.post("/v1/streams/s", json!({"events": vec![json!({"type": "T"}); EVENTS as usize]})).ok();
    server.apply_files(&[("m.model.js", &version(1))]);
    assert_eq!(server.count("m"), EVENTS);
    server.apply_files(&[("m.model.js", &version(2))]);

    let (mut written, mut versions, mut resumed_from) = (EVENTS, Vec::new(), None);
    while versions.last() != Some(&json!(2)) {
        server.append("s", &["T"]);
        written += 1;
        let row = server.ask("m/views/count")["rows"][0].take();
        assert_eq!(row["n"], written);
        versions.push(row["version"].clone());
        let next = serde_json::from_slice::<Value>(&server.get("/v1/consumers/model/m@next").body).unwrap();
        if let Some(position) =
            next["position"].as_u64().filter(|position| *position > 0 && resumed_from.is_none())
        {
            server.signal(Signal::KILL);
            assert!(server.restart(&[]));
            resumed_from = Some(position);
        }
    }
    versions.dedup();
    assert!(
        resumed_from.is_some_and(|position| position < EVENTS) && versions == [1, 2],
        "{resumed_from:?} {versions:?}"
    );
    let types = server.post("/v1/models/m/query", json!({"query": "select distinct type from seen"})).ok();
    assert_eq!(types["rows"], json!([{"type": "2"}]));
    server.eventually(|| (server.model_files().len() == 1).then_some(()));
}

#[test]
fn a_new_version_that_faults_leaves_the_old_one_answering_and_can_be_taken_back() {
    let server = Server::start();
    server.append("s", &["T"]);
    server.write_file("m.model.js", copying("", ""));
    server.run(&["apply", "m.model.js", "--wait"]);
    server.write_file("m.model.js", copying("e.nothing.more", ""));
    let waited = server.command(&["apply", "m.model.js", "--wait"]).output().unwrap();
    assert_says(
        &String::from_utf8_lossy(&waited.stderr),
        &["model m@next is stored, but has stopped", "TypeError"],
    );
    assert_eq!((waited.status.success(), server.count("m")), (false, 1));
    assert_eq!(server.apply_files(&[("m.model.js", &copying("", ""))])[0]["note"], Value::Null);
    assert_eq!(server.consumer_names(), json!(["m"]));
}

#[test]
fn a_restart_resumes_and_a_file_that_is_lost_or_damaged_is_rebuilt() {
    let mut server = Server::start();
    server.append("s", &["T", "T"]);
    server.apply_files(&[("m.model.js", &copying("", "").replace(":data", "random()"))]);
    let mut rows = server.ask("m/views/all")["rows"].take();
    for (damage, is_rebuilt) in [(None, false), (Some(&[][..]), true), (Some(&[7; 9000][..]), true)] {
        server.signal(Signal::TERM);
        server.child.wait().unwrap();
        if let Some(bytes) = damage {
            let file = server.model_files().remove(0);
            std::fs::remove_dir_all(file.parent().unwrap()).unwrap();
            if !bytes.is_empty() {
                server.write_file(file.to_str().unwrap(), bytes);
            }
        }
        assert!(server.restart(&[]));
        assert!(is_rebuilt || server.ask("m/views/count?_fresh=any")["position"].as_u64().unwrap() >= 3);
        let before = std::mem::replace(&mut rows, server.ask("m/views/all")["rows"].take());
        assert_eq!((server.count("m"), before != rows), (2, is_rebuilt));
    }
}

#[test]
fn a_model_that_is_behind_misses_no_event_that_has_been_deleted_since_it_was_applied() {
    let mut server = Server::start();
    let come_and_go = |server: &Server, stream: &str| {
        server.append(stream, &["T"]);
        assert_eq!(server.send("DELETE", &format!("/v1/streams/{stream}"), &[], "").status, 204);
    };
    come_and_go(&server, "before");
    let deleted = "on: { $deleted: (db, e) => db.run(`insert into seen values (:position, :type, null)`, e),";
    server.apply_files(&[("m.model.js", &copying("", "").replace("on: {", deleted))]);
    server.run(&["consumers", "pause", "model", "m"]);
    come_and_go(&server, "after");
    server.signal(Signal::KILL);
    assert!(server.restart(&[]));
    server.run(&["consumers", "resume", "model", "m"]);
    assert_eq!(each(server.ask("m/views/all")["rows"].as_array().unwrap(), "type"), json!(["T", "$deleted"]));
    server.send("POST", "/v1/consumers/model/m/reset", &[], "").ok();
    server.until_switched();
    assert_eq!(server.count("m"), 0);
}

#[test]
fn a_model_can_stop_at_a_past_position_or_time() {
    let server = Server::start();
    let position = server.append("s", &["T", "T"])["position"].clone();
    let recorded = server.events("/v1/streams/s")[1]["recorded"].clone();
    server.append("s", &["T"]);
    for (name, until) in [("a", &position), ("b", &recorded)] {
        server.apply_files(&[(&format!("{name}.model.js"), &copying("", &format!("until: {until}")))]);
        server.append("s", &["T"]);
        let answer = server.ask(&format!("{name}/views/count"));
        assert_eq!([&answer["rows"][0]["n"], &answer["position"]], [&json!(2), &position]);
        assert!(
            (time(&recorded)..time(&server.events("/v1/streams/s")[2]["recorded"]))
                .contains(&time(&answer["complete_as_of"]))
        );
    }
}

#[test]
fn upcasters_chain_and_rebuild_only_the_models_that_have_met_one() {
    let server = Server::start();
    server
        .post(
            "/v1/streams/order-1",
            json!({"events": [{"type": "V1", "data": {"total": 4}}, {"type": "Other"}]}),
        )
        .ok();
    server.append("user-1", &["Joined"]);
    let orders = copying("", "from: { categories: ['order'], types: ['V3'] }");
    let newer = |currency| {
        format!(
            "export default {{ V2: (e) => ({{ ...e, type: 'V3', data: {{ ...e.data, currency: '{currency}' }} }}) }}"
        )
    };
    server.apply_files(&[
        ("orders.model.js", &orders),
        ("users.model.js", &copying("", "from: { categories: ['user'] }")),
        (
            "old.upcast.js",
            "export default { V1: ({ data }) => ({ type: 'V2', data: { cents: data.total * 100 } }) }",
        ),
        ("newer.upcast.js", &newer("EUR")),
    ]);
    let seen = || {
        server.until_switched();
        server.ask("orders/views/all")["rows"].take()
    };
    assert_eq!(seen(), json!([{"type": "V3", "data": {"cents": 400, "currency": "EUR"}}]));
    assert_eq!(server.events("/v1/streams/order-1")[0]["type"], "V1");

    let changes = server.apply_files(&[("newer.upcast.js", &newer("NOK"))]);
    assert_eq!(
        [each(&changes, "name"), each(&changes, "change")],
        [json!(["newer", "orders"]), json!(["updated", "rebuilt"])]
    );
    assert_eq!(seen()[0]["data"]["currency"], "NOK");
    server.run(&["remove", "upcast", "old"]);
    assert_eq!(seen(), json!([]));

    server.apply_files(&[("late.upcast.js", "export default {\n Late: (e) => e.data.a.b }")]);
    server.append("user-1", &["Late"]);
    server.get("/v1/models/users/views/count?_wait=4m").problem(503, &["late.upcast.js:2: TypeError"]);
}

#[test]
fn a_definition_that_is_at_fault_is_refused_with_the_cause() {
    let server = Server::start();
    let table = "schema: 'create table t (a text)', on: {}";
    for (file, keys, words) in [
        ("m.model.js", "on: {}, veiws: {}", "`veiws` is not a key"),
        ("m.model.js", "", "it has no handlers"),
        ("m.model.js", "on: { T: 1 }", "T is not one"),
        ("m.model.js", "on: { $init() {} }", "$init is not a handler"),
        ("m.model.js", "on: {}, from: { category: 'a' }", "unknown field `category`"),
        ("m.model.js", "on: {}, from: { categories: undefined }", "nothing undefined"),
        ("m.model.js", "on: {}, from: { categories: [] }", "selects nothing"),
        ("m.model.js", "on: {}, from: { categories: ['a-b'] }", "is not a category"),
        ("m.model.js", "on: {}, into: 'mongo'", "`into` must be"),
        ("m.model.js", "on: {}, into: { connection: 'none' }", "there is no connection named none"),
        ("m.model.js", "on: {}, schema: 'create tabel t'", "in `schema`: near \"tabel\""),
        ("m.model.js", "on: {}, schema: `attach 'x' as y`", "in `schema`"),
        ("m.model.js", &format!("{table}, search: {{ t: ['b'] }}"), "t has no column b"),
        (
            "m.model.js",
            &format!("{table}, views: {{ v: 'select b from t' }}"),
            "in the view v: no such column: b",
        ),
        ("m.model.js", &format!("{table}, views: {{ v: 'delete from t' }}"), "cannot change a model"),
        ("m.model.js", &format!("{table}, views: {{ v: 'select a, a from t' }}"), "two columns are named a"),
        ("m.model.js", &format!("{table}, views: {{ v: 'select ? from t' }}"), "write each as :name"),
        ("m.model.js", "on: {}, into: 'graph', views: { v: 'MATCH (a RETURN a' }", "in the view v"),
        (
            "m.model.js",
            "on: {}, schema: 'create table t (a references t deferrable initially deferred)'",
            "remove INITIALLY DEFERRED",
        ),
        ("m.model.js", "on: {}, until: 999", "give a past position"),
        ("m.model.js", "on: {}, until: '2999-01-01T00:00:00Z'", "yet to come"),
        ("My Model.model.js", "on: {}", "small letters"),
        ("u.upcast.js", "V1: 'V2'", "V1 is not one"),
    ] {
        let files = json!({"files": {file: format!("export default {{ {keys} }}")}});
        assert_eq!(server.post("/v1/definitions", files).problem(422, &[words])["file"], file, "{keys}");
    }
    for (text, words) in [
        ("module.exports = {}", "ReferenceError"),
        ("const a = 1", "export default"),
        ("import x from 'fs'", "fs"),
    ] {
        server.post("/v1/definitions", json!({"files": {"m.model.js": text}})).problem(422, &[words]);
    }
    assert_eq!((server.get("/v1/definitions").ok(), server.model_files().len()), (json!([]), 0));
}

#[test]
fn a_model_is_for_admins_unless_it_names_others() {
    let server = Server::start_secure();
    let (staff, guest) = (server.add_user("ola", &["staff"]), server.add_user("kim", &[]));
    let narrow =
        server.post("/v1/tokens", json!({"name": "t", "allow": ["read"], "streams": ["s"]})).created();
    let narrow = format!("Bearer {}", narrow["token"].as_str().unwrap());
    let statuses = |model: &str| {
        let path = format!("/v1/models/{model}/views/count?_fresh=any&_limit=1");
        [&staff, &guest, &narrow]
            .map(|login| server.send("GET", &path, &[("authorization", login)], "").status)
    };
    for (roles, expected) in
        [("", [403, 403, 403]), ("roles: ['$all']", [200, 200, 403]), ("roles: ['staff']", [200, 403, 403])]
    {
        server.apply_files(&[(
            "m.model.js",
            &copying("if (e.type === 'Bad') throw new Error('secret')", roles),
        )]);
        server.count("m");
        assert_eq!(statuses("m"), expected, "{roles}");
    }
    assert_eq!(statuses("none"), [403; 3]);
    let waited = server.send(
        "POST",
        "/v1/streams/s?wait_for=m&wait=4m",
        &[("authorization", &guest)],
        r#"{"events": [{"type": "Bad"}]}"#,
    );
    assert!(waited.ok()["behind"][0]["state"] == "faulted" && !waited.text().contains("secret"));
}
