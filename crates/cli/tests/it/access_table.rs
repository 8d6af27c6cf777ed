//! Every route and every RPC, as nobody, as a user without the right, and as admin.

use std::collections::BTreeSet;

use annals_kurrent::proto::client::{Id, StreamName, id};
use annals_kurrent::proto::{DESCRIPTORS, groups, monitoring, projections, streams, users, v2};
use prost::Message;
use serde_json::json;

use crate::grpc::{self, framed};
use crate::rust_client::block_on;
use crate::server::{ADMIN_PASSWORD, Server, basic};
use Rule::*;

/// The name of a stream, a group's stream and a token that the outsider must never learn of.
const SECRET: &str = "vault";
const MODEL: &str = r#"{"files": {"m.model.js":
    "export default { schema: 'create table t (a)', search: { t: ['a'] }, on: {}, views: { v: 'select 1' } }"}}"#;

const WORKFLOWS: &str = r#"{"files": {
    "a.aggregate.js": "export default { commands: { Do: () => [{ type: 'Done' }] }, on: { Done() {} }, reverse: { Done: () => ({ command: 'Do' }) } }",
    "s.saga.js": "export default { start: 'now', key: (event) => event.stream, starts: ['Done'], on: { Done() {} } }"}}"#;

#[derive(Clone, Copy, PartialEq)]
enum Rule {
    /// It needs no login.
    Public,
    /// It needs a login and no right.
    AnyUser,
    /// It needs a login, and shows each user only their part.
    Filtered,
    /// It needs a right.
    Guarded,
}

/// Also returns the id of a token.
fn guarded_server() -> (Server, String) {
    let server = Server::start_secure();
    let admins =
        json!({"$r": "$admins", "$w": "$admins", "$d": "$admins", "$mr": "$admins", "$mw": "$admins"});
    server
        .post(
            "/v1/streams/$settings",
            json!({"events": [{"type": "Set", "data": {"$userStreamAcl": admins}}]}),
        )
        .ok();
    for stream in [SECRET, "doomed-1", "doomed-2"] {
        server.append(stream, &["T"]);
    }
    server.post("/v1/streams/vault", json!({"events": [{"type": SECRET, "correlation": "c"}]})).ok();
    for (path, body) in
        [("/v1/groups/vault/g", "{}"), ("/v1/users/other", r#"{"password": "other-password"}"#)]
    {
        assert_eq!(server.send("PUT", path, &[], body).status, 201);
    }
    server.add_user("outsider", &["guests"]);
    let token = server.post("/v1/tokens", json!({"name": SECRET, "allow": ["read"]})).created();
    let id = token["id"].as_str().unwrap().to_owned();
    (server, id)
}

#[test]
fn every_http_route_is_guarded() {
    let (server, token) = guarded_server();
    let uuid = "6f1b1d2e-8c5a-4b6e-9a57-3c1f0a2b4d60";
    let (revoke, incoming) = (format!("/v1/tokens/{token}"), format!("/streams/vault/incoming/{uuid}"));
    let import = json!({"stream": SECRET, "type": "T", "id": uuid}).to_string();
    #[rustfmt::skip]
    let table = [
        (Public, "GET /health/live", "/health/live", ""),
        (Public, "GET /health", "/health", ""),
        (Public, "GET /ping", "/ping", ""),
        (AnyUser, "GET /openapi.json", "/openapi.json", ""),
        (AnyUser, "GET /info", "/info", ""),
        (AnyUser, "GET /gossip", "/gossip", ""),
        (Guarded, "GET /metrics", "/metrics", ""),
        (Guarded, "GET /v1/log-level", "/v1/log-level", ""),
        (Guarded, "PUT /v1/log-level", "/v1/log-level", r#"{"level": "warn"}"#),
        (Guarded, "GET /v1/streams/{stream}", "/v1/streams/vault", ""),
        (Guarded, "GET /v1/streams/{stream}", "/v1/streams/%76ault", ""),
        (Guarded, "GET /v1/streams/{stream}", "/v1/streams/$streams", ""),
        (Guarded, "POST /v1/streams/{stream}", "/v1/streams/vault", r#"{"events": [{"type": "T"}]}"#),
        (Guarded, "POST /v1/streams/{stream}", "/v1/streams/%76ault", r#"{"events": []}"#),
        (Guarded, "DELETE /v1/streams/{stream}", "/v1/streams/doomed-1", ""),
        (Guarded, "DELETE /v1/streams/{stream}", "/v1/streams/doomed-2?tombstone=true", ""),
        (Guarded, "GET /v1/streams/{stream}/metadata", "/v1/streams/vault/metadata", ""),
        (Guarded, "PUT /v1/streams/{stream}/metadata", "/v1/streams/vault/metadata", "{}"),
        (Filtered, "GET /v1/events", "/v1/events?system=true", ""),
        (Filtered, "POST /v1/sql", "/v1/sql", r#"{"query": "select stream from events where stream = 'vault' or true"}"#),
        (Filtered, "POST /v1/sql", "/v1/sql", r#"{"query": "select stream from events where stream = 'vault'"}"#),
        (Filtered, "GET /v1/traces/{correlation}", "/v1/traces/c", ""),
        (Filtered, "GET /v1/process", "/v1/process", ""),
        (Guarded, "GET /v1/events", "/v1/events?hidden=true", ""),
        (Guarded, "GET /v1/events", "/v1/events?stream=vault", ""),
        (Guarded, "POST /v1/events", "/v1/events", r#"{"events": [{"stream": "vault", "type": "T"}]}"#),
        (Guarded, "POST /v1/events", "/v1/events", r#"{"events": [], "checks": [{"stream": "vault", "expected": "exists"}]}"#),
        (Guarded, "POST /v1/cloudevents", "/v1/cloudevents", r#"{"specversion": "1.0", "id": "1", "source": "/s", "type": "T"}"#),
        (Guarded, "POST /v1/import", "/v1/import", &import),
        (Guarded, "POST /streams/{stream}", "/streams/vault", "{}"),
        (Guarded, "POST /streams/{stream}/incoming/{id}", &incoming, "{}"),
        (Guarded, "GET /streams/{stream}/{revision}", "/streams/vault/0", ""),
        (Filtered, "GET /v1/consumers", "/v1/consumers", ""),
        (Guarded, "GET /v1/consumers/{kind}/{name}", "/v1/consumers/group/vault::g", ""),
        (Guarded, "GET /v1/consumers/{kind}/{name}/parked", "/v1/consumers/group/vault::g/parked", ""),
        (Guarded, "POST /v1/consumers/{kind}/{name}/{action}", "/v1/consumers/group/vault::g/pause", ""),
        (Guarded, "POST /v1/consumers/{kind}/{name}/{action}", "/v1/consumers/group/vault::g/resume", ""),
        (Guarded, "POST /v1/consumers/{kind}/{name}/{action}", "/v1/consumers/group/vault::g/replay", ""),
        (Guarded, "POST /v1/consumers/{kind}/{name}/{action}", "/v1/consumers/group/vault::g/reset", ""),
        (Guarded, "PUT /v1/groups/{stream}/{group}", "/v1/groups/vault/new", "{}"),
        (Guarded, "GET /v1/groups/{stream}/{group}", "/v1/groups/vault/new", ""),
        (Guarded, "PATCH /v1/groups/{stream}/{group}", "/v1/groups/vault/new", "{}"),
        (Guarded, "DELETE /v1/groups/{stream}/{group}", "/v1/groups/vault/new", ""),
        (Guarded, "POST /v1/groups/{stream}/{group}/pull", "/v1/groups/vault/g/pull", ""),
        (Guarded, "POST /v1/groups/{stream}/{group}/ack", "/v1/groups/vault/g/ack", r#"{"ids": []}"#),
        (Guarded, "POST /v1/groups/{stream}/{group}/nack", "/v1/groups/vault/g/nack", r#"{"ids": []}"#),
        (Guarded, "POST /v1/definitions", "/v1/definitions", r#"{"files": {"p.projection.js": "fromStream('idle')"}}"#),
        (Guarded, "POST /v1/definitions", "/v1/definitions", r#"{"files": {"p.projection.js": "fromStream('idle')"}, "plan": true}"#),
        (Guarded, "POST /v1/definitions", "/v1/definitions", MODEL),
        (Guarded, "GET /v1/models/{model}/views/{view}", "/v1/models/m/views/v?_wait=4m", ""),
        (Guarded, "POST /v1/models/{model}/views/{view}", "/v1/models/m/views/v", ""),
        (Guarded, "GET /v1/models/{model}/search", "/v1/models/m/search?q=a", ""),
        (Guarded, "POST /v1/models/{model}/query", "/v1/models/m/query", r#"{"query": "select 1"}"#),
        (Guarded, "POST /v1/definitions", "/v1/definitions", WORKFLOWS),
        (Guarded, "POST /v1/aggregates/{aggregate}/{id}/commands/{command}", "/v1/aggregates/a/1/commands/Do", "{}"),
        (Guarded, "POST /v1/aggregates/{aggregate}/{id}/reverse/{revision}", "/v1/aggregates/a/1/reverse/0", ""),
        (Guarded, "GET /v1/aggregates/{aggregate}/{id}", "/v1/aggregates/a/1", ""),
        (Guarded, "GET /v1/consumers/{kind}/{name}", "/v1/consumers/saga/s", ""),
        (Guarded, "GET /v1/sagas/{saga}", "/v1/sagas/s", ""),
        (Guarded, "GET /v1/sagas/{saga}/{key}", "/v1/sagas/s/a-1", ""),
        (Guarded, "POST /v1/sagas/{saga}/{key}/{action}", "/v1/sagas/s/a-1/pause", ""),
        (Guarded, "GET /v1/messages", "/v1/messages", ""),
        (Guarded, "GET /v1/definitions", "/v1/definitions", ""),
        (Guarded, "POST /v1/projections/run", "/v1/projections/run", r#"{"script": "fromAll()"}"#),
        (Guarded, "GET /v1/projections/{name}/results", "/v1/projections/p/results", ""),
        (Guarded, "DELETE /v1/definitions/{kind}/{name}", "/v1/definitions/projection/p", ""),
        (Guarded, "POST /projections/{mode}", "/projections/continuous?name=p&enabled=no", "fromAll()"),
        (Guarded, "POST /projections/{mode}", "/projections/restart", ""),
        (Guarded, "GET /projections/{mode}", "/projections/any", ""),
        (Guarded, "GET /projection/{name}", "/projection/p", ""),
        (Guarded, "GET /projection/{name}/statistics", "/projection/p/statistics", ""),
        (Guarded, "GET /projection/{name}/state", "/projection/p/state", ""),
        (Guarded, "GET /projection/{name}/result", "/projection/p/result", ""),
        (Guarded, "GET /projection/{name}/query", "/projection/p/query", ""),
        (Guarded, "PUT /projection/{name}/query", "/projection/p/query", "fromAll()"),
        (Guarded, "GET /projection/{name}/config", "/projection/p/config", ""),
        (Guarded, "PUT /projection/{name}/config", "/projection/p/config", "{}"),
        (Guarded, "POST /projection/{name}/command/{command}", "/projection/p/command/reset", ""),
        (Guarded, "POST /projection/{name}/command/{command}", "/projection/p/command/disable", ""),
        (Guarded, "POST /v1/consumers/{kind}/{name}/{action}", "/v1/consumers/projection/p/reset", ""),
        (Guarded, "DELETE /projection/{name}", "/projection/p", ""),
        (Guarded, "GET /v1/users", "/v1/users", ""),
        (Guarded, "PUT /v1/users/{login}", "/v1/users/new", r#"{"password": "new-password"}"#),
        (Guarded, "GET /v1/users/{login}", "/v1/users/new", ""),
        (Guarded, "PATCH /v1/users/{login}", "/v1/users/outsider", r#"{"roles": ["guests", "more"]}"#),
        (Guarded, "POST /v1/users/{login}/password", "/v1/users/new/password", r#"{"current": "new-password", "password": "newer-password"}"#),
        (Guarded, "DELETE /v1/users/{login}", "/v1/users/new", ""),
        (Filtered, "GET /v1/tokens", "/v1/tokens", ""),
        (Guarded, "POST /v1/tokens", "/v1/tokens", r#"{"name": "t", "user": "other", "allow": ["read"]}"#),
        (Guarded, "DELETE /v1/tokens/{id}", &revoke, ""),
    ];

    let api = server.get("/openapi.json").ok();
    let routes = api["paths"].as_object().unwrap().iter().flat_map(|(path, methods)| {
        methods.as_object().unwrap().keys().map(move |method| format!("{} {path}", method.to_uppercase()))
    });
    let routes: BTreeSet<_> = routes.chain(["GET /openapi.json".to_owned()]).collect();
    assert_eq!(
        routes,
        table.iter().map(|row| row.1.to_owned()).collect(),
        "every route must be in the table"
    );

    for (rule, route, path, body) in table {
        let method = route.split(' ').next().unwrap();
        let try_as = |authorization: &str| {
            let event = [("content-type", "application/json"), ("es-eventtype", "T"), ("es-eventid", uuid)];
            server.send(method, path, &[&event[..], &[("authorization", authorization)]].concat(), body)
        };
        // Once there is a saga, it writes its own records for what the admin has just done.
        server.get(&format!("/v1/consumers/saga/s?position={}&wait=4m", server.head()));
        let head = server.head();
        let [nobody, stranger, outsider] =
            ["", "Bearer annals_unknown", &basic("outsider", "outsider-password")].map(try_as);
        assert_eq!(server.head(), head, "{method} {path} wrote something");
        let admin = try_as(&basic("admin", ADMIN_PASSWORD));
        assert!((200..300).contains(&admin.status), "{method} {path}: {}", admin.text());
        let wanted = match rule {
            Public => [admin.status; 3],
            AnyUser | Filtered => [401, 401, admin.status],
            Guarded => [401, 401, 403],
        };
        assert_eq!([nobody.status, stranger.status, outsider.status], wanted, "{method} {path}");
        if rule == Filtered {
            assert!(admin.text().contains(SECRET) && !outsider.text().contains(SECRET), "{method} {path}");
        }
    }
}

macro_rules! messages {
    ($($message:expr),*) => { framed(&[$(&|| $message.encode_to_vec()),*]) };
}

fn stream_calls() -> Vec<(Rule, &'static str, Vec<u8>)> {
    use streams::read_options::{Extent, Source};
    use streams::*;

    let target =
        |stream: &str| Some(Target { stream: Some(name(stream)), expected: Some(target::Expected::Any(())) });
    let new_id = || Some(Id { form: Some(id::Form::Text(uuid::Uuid::new_v4().to_string())) });
    let read = |source: Source, extent| {
        let options = ReadOptions {
            source: Some(source),
            extent: Some(extent),
            id_option: Some(IdOption::default()),
            ..Default::default()
        };
        messages!(ReadRequest { options: Some(options.clone()) })
    };
    let one =
        Source::Stream(StreamStart { stream: Some(name(SECRET)), at: Some(stream_start::At::Start(())) });
    let all = Source::All(LogStart { at: Some(log_start::At::Start(())) });
    let batch = BatchTarget {
        stream: Some(name(SECRET)),
        expected: Some(batch_target::Expected::Any(())),
        deadline: None,
    };
    let schema = Some(v2::Schema { format: v2::Format::Bytes.into(), name: "T".into(), id: None });
    let records = vec![v2::Record { schema, stream: SECRET.into(), ..Default::default() }];
    vec![
        (Guarded, "Streams/Read", read(one.clone(), Extent::Count(1))),
        (Guarded, "Streams/Read", read(all.clone(), Extent::Count(1))),
        (Guarded, "Streams/Read...", read(one, Extent::Subscription(()))),
        (Guarded, "Streams/Read...", read(all, Extent::Subscription(()))),
        (
            Guarded,
            "Streams/Append",
            messages!(AppendRequest { content: target(SECRET).map(append_request::Content::Target) }),
        ),
        (
            Guarded,
            "Streams/BatchAppend",
            messages!(BatchRequest {
                correlation: new_id(),
                target: Some(batch.clone()),
                events: vec![],
                is_final: true
            }),
        ),
        (Guarded, "Streams/Delete", messages!(DeleteRequest { target: target("doomed-1") })),
        (Guarded, "Streams/Tombstone", messages!(DeleteRequest { target: target("doomed-2") })),
        (
            Guarded,
            "StreamsService/AppendSession",
            messages!(v2::SessionRequest { stream: SECRET.into(), records: records.clone(), expected: None }),
        ),
        (
            Guarded,
            "StreamsService/AppendRecords",
            messages!(v2::RecordsRequest { records: records.clone(), checks: vec![] }),
        ),
    ]
}

fn group_calls() -> Vec<(Rule, &'static str, Vec<u8>)> {
    use groups::*;

    let (group, stream) = (|| "new".to_owned(), || name(SECRET));
    let settings = Some(GroupSettings { history_buffer: 2, ..Default::default() });
    let options = Some(CreateOptions { old_stream: Some(stream()), group: group(), settings, source: None });
    let consume = ConsumeOptions {
        source: Some(consume_options::Source::Stream(stream())),
        group: "g".into(),
        room: 1,
        id_option: None,
    };
    let list = |which: list_options::Which| {
        messages!(ListRequest { options: Some(ListOptions { which: Some(which.clone()) }) })
    };
    let replay =
        ReplayOptions { group: group(), source: Some(replay_options::Source::Stream(stream())), limit: None };
    let info = InfoOptions { group: group(), source: Some(info_options::Source::Stream(stream())) };
    let delete = DeleteOptions { group: group(), source: Some(delete_options::Source::Stream(stream())) };
    vec![
        (Guarded, "PersistentSubscriptions/Create", messages!(CreateRequest { options: options.clone() })),
        (Guarded, "PersistentSubscriptions/Update", messages!(UpdateRequest { options: options.clone() })),
        (Guarded, "PersistentSubscriptions/GetInfo", messages!(InfoRequest { options: Some(info.clone()) })),
        (
            Guarded,
            "PersistentSubscriptions/ReplayParked",
            messages!(ReplayRequest { options: Some(replay.clone()) }),
        ),
        (Filtered, "PersistentSubscriptions/List", list(list_options::Which::Every(()))),
        (
            Guarded,
            "PersistentSubscriptions/List",
            list(list_options::Which::Of(ListSource { source: Some(list_source::Source::Stream(stream())) })),
        ),
        (
            Guarded,
            "PersistentSubscriptions/Delete",
            messages!(DeleteRequest { options: Some(delete.clone()) }),
        ),
        (Guarded, "PersistentSubscriptions/RestartSubsystem", messages!(())),
        (
            Guarded,
            "PersistentSubscriptions/Read...",
            messages!(ConsumeRequest { content: Some(consume_request::Content::Options(consume.clone())) }),
        ),
    ]
}

fn projection_calls() -> Vec<(Rule, &'static str, Vec<u8>)> {
    use projections::*;

    let (name, script) = (|| "p".to_owned(), || "fromStream('idle')".to_owned());
    let mode = Some(create_options::Mode::Continuous(Continuous { name: name(), ..Default::default() }));
    let create = CreateOptions { mode, script: script() };
    let update = UpdateOptions { name: name(), script: script(), emitting: None };
    // Every other request has only its name set.
    let named = messages!(EnableRequest { options: Some(Named { name: name() }) });
    let rest = [
        "Projections/Statistics",
        "Projections/State",
        "Projections/Result",
        "Projections/Enable",
        "Projections/Reset",
        "Projections/Disable",
        "Projections/Delete",
    ];
    let first = [
        (Guarded, "Projections/Create", messages!(CreateRequest { options: Some(create.clone()) })),
        (Guarded, "Projections/Update", messages!(UpdateRequest { options: Some(update.clone()) })),
        (Guarded, "Projections/RestartSubsystem", messages!(())),
    ];
    first.into_iter().chain(rest.map(|method| (Guarded, method, named.clone()))).collect()
}

fn user_calls() -> Vec<(Rule, &'static str, Vec<u8>)> {
    use users::*;

    let (login, password) = (|| "new".to_owned(), || "new-password".to_owned());
    let save = messages!(SaveRequest {
        options: Some(SaveOptions { login: login(), password: password(), ..Default::default() })
    });
    let one = messages!(UserRequest { options: Some(UserOptions { login: login() }) });
    vec![
        (Guarded, "Users/Create", save.clone()),
        (Guarded, "Users/Update", save),
        (Guarded, "Users/Details", one.clone()),
        (Guarded, "Users/Details", messages!(())),
        (Guarded, "Users/Disable", one.clone()),
        (Guarded, "Users/Enable", one.clone()),
        (
            Guarded,
            "Users/ChangePassword",
            messages!(ChangeRequest {
                options: Some(ChangeOptions { login: login(), current: password(), password: password() })
            }),
        ),
        (
            Guarded,
            "Users/ResetPassword",
            messages!(ResetRequest { options: Some(ResetOptions { login: login(), password: password() }) }),
        ),
        (Guarded, "Users/Delete", one),
    ]
}

fn name(stream: &str) -> StreamName {
    stream.to_owned().into()
}

#[test]
fn every_rpc_is_guarded() {
    const DENIED: u8 = 7;
    const UNAUTHENTICATED: u8 = 16;

    // A name that ends in dots is of a call that stays open.
    let rest = vec![
        (Public, "Gossip/Read", messages!(())),
        (Public, "ServerFeatures/GetSupportedMethods", messages!(())),
        (Guarded, "Monitoring/Stats...", messages!(monitoring::StatsRequest::default())),
        (Guarded, "Operations/MergeIndexes", messages!(())),
        (Guarded, "Operations/ResignNode", messages!(())),
        (Guarded, "Operations/SetNodePriority", messages!(())),
        (Guarded, "Operations/RestartPersistentSubscriptions", messages!(())),
        (Guarded, "Operations/Shutdown", messages!(())),
    ];
    let table = [stream_calls(), user_calls(), group_calls(), projection_calls(), rest].concat();
    let mut served = Vec::new();
    for file in prost_types::FileDescriptorSet::decode(DESCRIPTORS).unwrap().file {
        for service in &file.service {
            served.extend(
                service.method.iter().map(|method| {
                    (format!("{}/{}", service.name(), method.name()), file.package().to_owned())
                }),
            );
        }
    }
    let listed: BTreeSet<_> = table.iter().map(|row| row.1.trim_end_matches('.')).collect();
    assert_eq!(
        listed,
        served.iter().map(|(method, _)| &**method).collect(),
        "every RPC must be in the table"
    );

    let (mut server, _) = guarded_server();
    block_on(async {
        for (rule, row, body) in table {
            let (method, package) =
                served.iter().find(|(method, _)| method == row.trim_end_matches('.')).unwrap();
            let path = format!("{package}.{method}");
            let try_as = async |authorization: Option<&str>| {
                let (status, replies) =
                    grpc::call(&server, &path, authorization, &body, row.ends_with('.')).await;
                let replies = String::from_utf8_lossy(&replies).into_owned();
                // BatchAppend refuses with a reply.
                (if replies.contains("AccessDenied") { DENIED } else { status }, replies)
            };
            let head = server.head();
            let (nobody, stranger) = (try_as(None).await, try_as(Some("Bearer annals_unknown")).await);
            let outsider = try_as(Some(&basic("outsider", "outsider-password"))).await;
            assert_eq!(server.head(), head, "{row} wrote something");
            let admin = try_as(Some(&basic("admin", ADMIN_PASSWORD))).await;
            let wanted = match rule {
                Public => [0; 4],
                AnyUser | Filtered => [UNAUTHENTICATED, UNAUTHENTICATED, 0, 0],
                Guarded => [UNAUTHENTICATED, UNAUTHENTICATED, DENIED, 0],
            };
            assert_eq!([nobody.0, stranger.0, outsider.0, admin.0], wanted, "{row}");
            if rule == Filtered {
                assert!(admin.1.contains(SECRET) && !outsider.1.contains(SECRET), "{row}");
            }
        }
    });
    assert!(server.child.wait().unwrap().success());
}
