//! What every target of a read model must do. Each runs the same cases, with its own language and a real server.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::crashes::unreliable_disk;
use crate::server::{Server, assert_says, each, sized};
use crate::services::Service;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Sqlite,
    Graph,
    Postgres,
    OpenSearch,
}

struct Target {
    kind: Kind,
    service: Option<Service>,
    /// Each case has a model of its own name, since they share the service.
    model: String,
}

const CASES: [fn(&mut Target); 7] = [
    answers_views_and_queries_within_limits,
    keeps_statements_to_the_model,
    searches_by_part_or_word_whatever_the_case_and_accents,
    is_never_stale,
    stops_at_a_failing_event_until_it_is_skipped,
    switches_to_a_new_version_at_once,
    equals_a_fresh_rebuild_after_kills,
];

fn conform(kind: Kind, service: Option<Service>) {
    let mut target = Target { kind, service, model: String::new() };
    for (number, case) in CASES.iter().enumerate() {
        target.model = format!("m{number}");
        case(&mut target);
    }
}

#[test]
fn sqlite() {
    conform(Kind::Sqlite, None);
}

#[test]
fn graph() {
    conform(Kind::Graph, None);
}

#[test]
fn needs_postgres() {
    conform(Kind::Postgres, Some(Service::postgres()));
}

#[test]
fn needs_postgres_and_lives_with_the_rest_of_the_database() {
    let target = Target { kind: Kind::Postgres, service: Some(Service::postgres()), model: "m".to_owned() };
    let sql = |text| target.service.as_ref().unwrap().try_sql(text).unwrap();
    let server = target.serve(&[]);
    name(&server, "a-1", "Kim");
    assert_eq!(target.rows(&server, "views/all")[0]["total"], 0);
    sql(
        "create schema accounts; create table accounts.other (); create view public.report as select total from m.accounts",
    );
    let query = json!({"query": "select accounts.id from accounts"});
    assert_eq!(server.post(&target.path("query"), query).ok()["rows"], json!([{"id": "a-1"}]));

    let text = std::fs::read_to_string(server.folder.path().join("m.model.js")).unwrap();
    server.write_file("m.model.js", text.replace("total integer", "total bigint"));
    let waited = server.command(&["apply", "m.model.js", "--wait"]).output().unwrap();
    assert_says(
        &String::from_utf8_lossy(&waited.stderr),
        &["m@next is stored, but has stopped", "report depends on"],
    );
    add(&server, "a-1", "Added", json!(2));
    target.assert_has(&server, &json!([{"id": "a-1", "total": 2}]));
    sql("drop view public.report");
    server.run(&["consumers", "resume", "model", "m@next"]);
    server.eventually(|| (sql("select pg_typeof(total) from m.accounts") == "bigint").then_some(()));
}

#[test]
fn needs_opensearch() {
    conform(Kind::OpenSearch, Some(Service::opensearch()));
}

/// `Added` reads and then writes, so that an event which is lost or repeated shows.
const TABLES: &str = r#"
  schema: "create table accounts (id text primary key, name text not null, total integer not null, is_open boolean, extra json)",
  search: { accounts: ["name", "id"] },
  on: {
    Named: (db, { stream, data }) => db.run(
      `insert into accounts values (:id, :name, 0, :open, :extra) -- it's an upsert; :not_a_parameter
       on conflict (id) do update set name = excluded.name;`, { id: stream, name: data.name, open: true, extra: data.extra }),
    Added(db, { stream, data }) {
      const { total } = db.get("select total from accounts where id = :id", { id: stream });
      db.run("update accounts set total = :total where id = :id", { id: stream, total: total + data * FACTOR });
    },
    Ran: (db, { data }) => db.run(data),
    $deleted: (db, { stream }) => db.run("delete from accounts where id = :id", { id: stream }),
  },
  views: {
    all: "select id, total from accounts order by id",
    one: "select name, total, is_open, extra from accounts where id = :id",
  },"#;

const GRAPH: &str = r#"
  schema: "CREATE INDEX ON :Account(id); // it's only one",
  on: {
    Named: (db, { stream, data }) => db.run(
      "MERGE (a:Account {id: $id}) ON CREATE SET a.total = 0, a.is_open = $open, a.extra = $extra SET a.name = $name",
      { id: stream, name: data.name, open: true, extra: data.extra }),
    Added(db, { stream, data }) {
      const { total } = db.get("MATCH (a:Account {id: $id}) RETURN a.total AS total", { id: stream });
      db.run("MATCH (a:Account {id: $id}) SET a.total = $total", { id: stream, total: total + data * FACTOR });
    },
    Ran: (db, { data }) => db.run(data),
    $deleted: (db, { stream }) => db.run("MATCH (a:Account {id: $id}) DETACH DELETE a", { id: stream }),
  },
  views: {
    all: "MATCH (a) RETURN a.id AS id, a.total AS total ORDER BY id",
    one: "MATCH (a:Account {id: $id}) RETURN a.name AS name, a.total AS total, a.is_open AS is_open, a.extra AS extra",
  },"#;

impl Target {
    fn serve(&self, environment: &[(&str, &str)]) -> Server {
        let folder = TempDir::new().unwrap();
        let config =
            self.service.as_ref().map(|service| format!("[connections.far]\nurl = '{}'", service.url()));
        std::fs::write(folder.path().join("annals.toml"), config.unwrap_or_default()).unwrap();
        let server = Server::start_in(folder, environment);
        self.apply(&server, &self.model, 1);
        server
    }

    fn apply(&self, server: &Server, name: &str, factor: i64) {
        let (into, rest) = match self.kind {
            Kind::Sqlite => ("'sqlite'", TABLES),
            Kind::Graph => ("'graph'", GRAPH),
            Kind::Postgres | Kind::OpenSearch => ("{ connection: 'far' }", TABLES),
        };
        let text = format!(
            "const FACTOR = {factor};\nexport default {{ from: {{ categories: ['a'] }}, into: {into},{rest}\n}};"
        );
        server.write_file(&format!("{name}.model.js"), text);
        server.run(&["apply", &format!("{name}.model.js"), "--wait"]);
    }

    fn path(&self, rest: &str) -> String {
        format!(
            "/v1/models/{}/{rest}{}_wait=4m&_timeout=1m",
            self.model,
            if rest.contains('?') { '&' } else { '?' }
        )
    }

    fn rows(&self, server: &Server, rest: &str) -> Value {
        server.get(&self.path(rest)).ok()["rows"].take()
    }

    /// The rows of the view `all`, as a program finds them in the other server, if there is one.
    fn direct(&self) -> Option<Value> {
        let (service, model) = (self.service.as_ref()?, &self.model);
        Some(if self.kind == Kind::Postgres {
            let query = format!(
                "select coalesce(json_agg(it), '[]') from (select id, total from {model}.accounts order by id) as it"
            );
            serde_json::from_str(&service.try_sql(&query).unwrap()).unwrap()
        } else {
            let query = r#"{"size": 1000, "sort": ["id.keyword"], "_source": ["id", "total"]}"#;
            let found = service.try_http("POST", &format!("/{model}-accounts/_search"), query).unwrap();
            each(found["hits"]["hits"].as_array().unwrap(), "_source")
        })
    }

    #[track_caller]
    fn assert_has(&self, server: &Server, expected: &Value) {
        assert_eq!(self.rows(server, "views/all"), *expected);
        self.direct().inspect(|direct| assert_eq!(direct, expected));
    }
}

fn add(server: &Server, stream: &str, event_type: &str, data: Value) -> u64 {
    let events = json!({"events": [{"type": event_type, "data": data}]});
    server.post(&format!("/v1/streams/{stream}"), events).ok()["position"].as_u64().unwrap()
}

fn name(server: &Server, stream: &str, name: &str) -> u64 {
    add(server, stream, "Named", json!({"name": name}))
}

fn answers_views_and_queries_within_limits(target: &mut Target) {
    let server = target.serve(&[]);
    assert_eq!(target.rows(&server, "views/all"), json!([]));
    let awkward = "O'Neil\"; drop table accounts; -- :id $id \\ é\n";
    add(&server, "a-1", "Named", json!({"name": awkward, "extra": [1.5, 2.25]}));
    add(&server, "a-1", "Added", json!(4));
    add(&server, "a-2", "Named", json!({"name": "Kim", "extra": ["of", "another", "shape"]}));
    name(&server, "a-3", "Kim");
    let row = json!([{"name": awkward, "total": 4, "is_open": true, "extra": [1.5, 2.25]}]);
    assert_eq!(target.rows(&server, "views/one?id=a-1"), row);
    assert_eq!(server.post(&target.path("views/one"), json!({"id": "a-1"})).ok()["rows"], row);
    assert_eq!(target.rows(&server, "views/one?id=a-1%27%20or%20%271%27=%271"), json!([]));
    server.get(&target.path("views/one")).problem(400, &["the parameter id is not given"]);
    server.get(&target.path("views/one?id=1&idd=2")).problem(400, &["\"idd\" is not a parameter"]);
    server.get(&target.path("views/none")).problem(404, &["it has all, one"]);

    let limited = |limit| server.get(&target.path(&format!("views/all?_limit={limit}"))).ok();
    assert_eq!(
        [&limited(2)["truncated"], &limited(3)["truncated"], &limited(2)["columns"]],
        [&json!(true), &json!(false), &json!(["id", "total"])]
    );
    assert_eq!(limited(2)["rows"].as_array().unwrap().len(), 2);

    let (counting, endless, broken) = match target.kind {
        Kind::Graph => (
            "MATCH (a:Account) WHERE a.total >= $least AND a.name <> $name RETURN count(a) AS n",
            "UNWIND range(1, 100000) AS i MATCH (a) WHERE size([(a)-[*]-(b) | b] + [j IN range(1, 9) WHERE (a)--()]) > i RETURN count(*)",
            "MATCH (a RETURN a",
        ),
        _ => (
            "select count(*) as n from accounts where total >= :least and name <> :name",
            "with recursive up(n) as (select 1 union all select n % 9 + 1 from up) select count(*) from up",
            "select nothing from accounts",
        ),
    };
    let query = json!({"query": counting, "params": {"least": 0, "name": awkward}});
    assert_eq!(server.post(&target.path("query"), query).ok()["rows"], json!([{"n": 2}]));
    let path = format!("/v1/models/{}/query?_timeout=50ms", target.model);
    server.post(&path, json!({"query": endless})).problem(504, &["limit of 50 ms"]);
    server.post(&target.path("query"), json!({"query": broken})).problem(400, &[]);

    for deleted in ["/v1/streams/a-2", "/v1/streams/a-3?tombstone=true"] {
        assert_eq!(server.send("DELETE", deleted, &[], "").status, 204);
    }
    target.assert_has(&server, &json!([{"id": "a-1", "total": 4}]));
}

fn keeps_statements_to_the_model(target: &mut Target) {
    let server = target.serve(&[]);
    name(&server, "a-1", "Kim");
    let outside = server.folder.path().join("outside.db").display().to_string();
    let (writes, escapes): (&[&str], Vec<String>) = match target.kind {
        Kind::Graph => (
            &["MATCH (a) DELETE a", "CREATE (:Account)", "CREATE INDEX ON :Account(name)"],
            vec![format!("LOAD CSV FROM 'file://{outside}' AS row RETURN row")],
        ),
        Kind::Postgres => {
            target.service.as_ref().unwrap().try_sql("create table public.secrets as select 1 as n").unwrap();
            let escapes = [
                "select * from secrets",
                "select * from public.secrets",
                "select * from accounts, \"public\" /* */ . secrets",
                "select * from U&\"publi\\0063\".secrets",
                "select PG_READ_FILE('postgresql.conf')",
                "select 'a\\', pg_read_file('postgresql.conf') --'",
                "select $a$'$a$, pg_read_file('postgresql.conf') --'",
                "select /* /* */ ' */ pg_read_file('postgresql.conf') --'",
                "select query_to_xml('select * from public.secrets', true, true, '')",
                "select set_config('search_path', 'public', false)",
                "select * from _annals_mark",
                "copy accounts to '/dev/null'",
                "commit",
                "select 1; commit",
            ];
            (
                &[
                    "delete from accounts",
                    "with gone as (delete from accounts returning id) select * from gone",
                ],
                escapes.map(String::from).into(),
            )
        }
        Kind::Sqlite | Kind::OpenSearch => {
            let escapes = [
                "pragma journal_mode = off",
                "select load_extension('x')",
                "delete from _annals_mark",
                "select * from _annals_mark",
                "commit",
                "select 1; commit",
            ];
            let files = [format!("attach '{outside}' as other"), format!("vacuum into '{outside}'")];
            (
                &["delete from accounts", "delete from accounts returning id"],
                escapes.map(String::from).into_iter().chain(files).collect(),
            )
        }
    };
    for statement in writes.iter().copied().chain(escapes.iter().map(String::as_str)) {
        assert_eq!(
            server.post(&target.path("query"), json!({"query": statement})).status,
            400,
            "{statement}"
        );
    }
    for statement in &escapes {
        add(&server, "a-1", "Ran", json!(statement));
        let answer = server.get(&target.path("views/all"));
        assert!(answer.status == 503 && answer.text().contains("faulted"), "{statement}: {}", answer.text());
        server.run(&["consumers", "skip", "model", &target.model]);
    }
    target.assert_has(&server, &json!([{"id": "a-1", "total": 0}]));
    assert!(!std::path::Path::new(&outside).exists());
}

fn searches_by_part_or_word_whatever_the_case_and_accents(target: &mut Target) {
    if target.kind == Kind::Graph {
        return;
    }
    let server = target.serve(&[]);
    let names = [
        "Málaga",
        "Ma\u{301}laga",
        "Mr Kototoro",
        "Toto",
        "Toto and friends",
        "Totoro",
        "Straße Øst",
        "ЁЛКА",
        "100% \"a*b\" OR (c)",
        "東京都",
    ];
    names.iter().enumerate().for_each(|(n, text)| _ = name(&server, &format!("a-{n}"), text));
    let found = |text: &str, more: &str| {
        let text: String = form_urlencoded::byte_serialize(text.as_bytes()).collect();
        let rows = target.rows(&server, &format!("search?q={text}{more}"));
        rows.as_array()
            .unwrap()
            .iter()
            .map(|row| row["id"].as_str().unwrap()[2..].parse().unwrap())
            .collect::<Vec<u8>>()
    };
    for (text, more, expected) in [
        ("toto", "", &[3, 4, 5, 2][..]),
        ("TOTO", "&match=word", &[3, 4]),
        ("toto", "&_limit=1", &[3]),
        ("friend  oto", "", &[4]),
        ("ko", "", &[2]),
        ("strasse ost", "&match=word", &[6]),
        ("елка", "", &[7]),
        ("京", "", &[9]),
        ("%", "", &[8]),
        ("\"a*b\" OR (c", "", &[8]),
        ("t_to", "", &[]),
        ("to* OR nothing", "", &[]),
        ("", "", &[]),
    ] {
        assert_eq!(found(text, more), expected, "{text} {more}");
    }
    for spelling in ["malaga", "MÁLAGA", "ma\u{301}la"] {
        assert_eq!(found(spelling, "").len(), 2, "{spelling}");
    }
    name(&server, "a-0", "Cádiz");
    let position = name(&server, "a-1", "Sevilla");
    assert_eq!(found("malaga", &format!("&_fresh={position}")), [0; 0]);
    let row = &target.rows(&server, "search?q=cadiz")[0];
    assert_eq!(
        [&row["name"], &row["_table"], &row["is_open"]],
        [&json!("Cádiz"), &json!("accounts"), &json!(true)]
    );
}

fn is_never_stale(target: &mut Target) {
    let (server, is_done) = (target.serve(&[]), AtomicBool::new(false));
    let rounds = sized(if target.kind == Kind::Sqlite { 2000 } else { 100 }, 10_000);
    (0..4).for_each(|n| _ = name(&server, &format!("a-{n}"), &format!("writer{n}")));
    thread::scope(|threads| {
        for n in 1..4 {
            let (server, is_done) = (&server, &is_done);
            threads.spawn(move || {
                while !is_done.load(Ordering::Relaxed) {
                    add(server, &format!("a-{n}"), "Added", json!(1));
                    thread::sleep(Duration::from_millis(2));
                }
            });
        }
        let asking = threads.spawn(|| {
            for round in 1..=rounds {
                let position = add(&server, "a-0", "Added", json!(1));
                // Only a search goes to OpenSearch.
                let asked =
                    if target.kind == Kind::OpenSearch { "search?q=writer0" } else { "views/one?id=a-0" };
                let answer = server.get(&target.path(asked)).ok();
                assert_eq!(answer["rows"][0]["total"], round);
                assert!(answer["position"].as_u64().unwrap() >= position);
            }
        });
        let asked = asking.join();
        is_done.store(true, Ordering::Relaxed);
        asked.unwrap();
    });

    let path = format!("/v1/streams/a-0?wait_for={}&wait=4m", target.model);
    assert_eq!(
        server.post(&path, json!({"events": [{"type": "Added", "data": 1}]})).ok()["behind"],
        json!([])
    );
    target.direct().inspect(|direct| assert_eq!(direct[0]["total"], rounds + 1));
}

fn stops_at_a_failing_event_until_it_is_skipped(target: &mut Target) {
    let (server, model) = (target.serve(&[]), &*target.model);
    let good = |n| json!({"stream": "a-1", "type": "Added", "data": n});
    let bad = json!({"stream": "a-2", "type": "Ran", "data": if target.kind == Kind::Graph { "RETURN 1 / 0" } else { "update accounts set name = null" }});
    name(&server, "a-1", "Kim");
    server.post("/v1/events", json!({"events": [good(1), good(10), bad, good(100)]})).ok();
    let problem =
        server.get(&target.path("views/all")).problem(503, &["event 0 of a-2", &format!("{model}.model.js")]);
    assert_eq!(problem["state"], "faulted");
    assert_eq!(target.rows(&server, "views/all?_fresh=any"), json!([{"id": "a-1", "total": 11}]));

    server.run(&["consumers", "skip", "model", model]);
    target.assert_has(&server, &json!([{"id": "a-1", "total": 111}]));
    assert_eq!(each(&server.run_json(&["consumers", "parked", "model", model]), "stream"), json!(["a-2"]));
    assert_says(&server.fail(&["consumers", "skip", "model", model]), &["nothing to skip"]);
    target.apply(&server, model, 2);
    target.assert_has(&server, &json!([{"id": "a-1", "total": 222}]));
}

fn switches_to_a_new_version_at_once(target: &mut Target) {
    let (server, model) = (target.serve(&[]), &*target.model);
    name(&server, "a-1", "Kim");
    server.post("/v1/streams/a-1", json!({"events": vec![json!({"type": "Added", "data": 1}); 500]})).ok();
    thread::scope(|threads| {
        let applying = threads.spawn(|| target.apply(&server, model, -1));
        let mut totals = vec![target.rows(&server, "views/all")[0]["total"].clone()];
        while !applying.is_finished() {
            totals.push(target.rows(&server, "views/all?_fresh=any")[0]["total"].clone());
        }
        totals.dedup();
        assert!([json!([500]), json!([500, -500]), json!([-500])].contains(&json!(totals)), "{totals:?}");
    });
    target.assert_has(&server, &json!([{"id": "a-1", "total": -500}]));

    let left = || {
        let files = std::fs::read_dir(server.folder.path().join("annals-data/models")).unwrap();
        let local = files.filter(|file| file.as_ref().unwrap().path().extension().unwrap() == "db").count();
        match (target.kind, &target.service) {
            (Kind::Postgres, Some(service)) => service
                .try_sql(&format!("select count(*) from pg_namespace where nspname like '%{model}.v%'"))
                .unwrap()
                .parse()
                .unwrap(),
            (_, Some(service)) => local.max(
                service.try_http("GET", &format!("/*{model}.v*"), "").unwrap().as_object().unwrap().len(),
            ),
            _ => local,
        }
    };
    server.eventually(|| (left() == 1).then_some(()));
    server.run(&["remove", "model", model, "--output", "--yes"]);
    assert_eq!(left(), 0);
}

fn equals_a_fresh_rebuild_after_kills(target: &mut Target) {
    let (mut server, mut random) = (target.serve(&unreliable_disk()), fastrand::Rng::with_seed(5));
    let (rounds, mut totals) = (sized(8, 80), BTreeMap::<String, i64>::new());
    for round in 0..rounds {
        let mut events = Vec::new();
        for _ in 0..random.u32(100..600) {
            let (stream, amount) = (format!("a-{}", random.u32(..50 + round)), random.i64(1..100));
            if !totals.contains_key(&stream) {
                events.push(json!({"stream": stream, "type": "Named", "data": {"name": "Kim"}}));
            }
            events.push(json!({"stream": stream, "type": "Added", "data": amount}));
            *totals.entry(stream).or_default() += amount;
        }
        for chunk in events.chunks(random.usize(20..300)) {
            server.post("/v1/events", json!({"events": chunk})).ok();
        }
        thread::sleep(Duration::from_micros(random.u64(..20_000)));
        match target.service.as_mut().filter(|_| round % (rounds / sized(1, 4)) == 3) {
            Some(service) => {
                service.crash();
                add(&server, "a-0", "Named", json!({"name": "Ola"}));
                totals.entry("a-0".to_owned()).or_default();
                let path = format!("/v1/consumers/model/{}", target.model);
                let status = server
                    .eventually(|| Some(server.get(&path).ok()).filter(|status| !status["error"].is_null()));
                assert_eq!(status["state"], "running");
                service.start();
            }
            None => {
                server.signal(Signal::KILL);
                assert!(server.restart(&unreliable_disk()));
            }
        }
    }
    let expected: Value = totals.iter().map(|(id, total)| json!({"id": id, "total": total})).collect();
    target.assert_has(&server, &expected);

    // What is lost in the other server comes back too.
    if let Some(service) = &target.service {
        let model = &target.model;
        if target.kind == Kind::Postgres {
            let schema = service
                .try_sql(&format!("select nspname from pg_namespace where nspname like '%{model}.v%'"))
                .unwrap();
            service.try_sql(&format!("drop schema \"{schema}\" cascade")).unwrap();
        } else {
            service.try_http("DELETE", &format!("/*{model}.v*"), "").unwrap();
        }
        name(&server, "a-0", "Kim");
        target.assert_has(&server, &expected);
    }
    target.model += "-fresh";
    target.apply(&server, &target.model, 1);
    assert_eq!(target.rows(&server, "views/all"), expected);
}
