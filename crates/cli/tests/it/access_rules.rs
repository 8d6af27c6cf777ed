//! Access lists, tokens, and what taking a right away does to work that is running.

use serde_json::{Value, json};

use crate::server::{ADMIN_PASSWORD, Answer, Server, basic, each, json_lines};

const EVENT: &str = r#"{"events": [{"type": "T"}]}"#;

struct Caller<'a>(&'a Server, String);

impl<'a> Caller<'a> {
    fn user(server: &'a Server, login: &str, roles: &[&str]) -> Self {
        Self(server, server.add_user(login, roles))
    }

    /// Also returns the token's id.
    fn token(&self, token: Value) -> (Self, String) {
        let token = self.send("POST", "/v1/tokens", &token.to_string()).created();
        (
            Self(self.0, format!("Bearer {}", token["token"].as_str().unwrap())),
            token["id"].as_str().unwrap().to_owned(),
        )
    }

    fn send(&self, method: &str, path: &str, body: &str) -> Answer {
        self.0.send(method, path, &[("authorization", &self.1)], body)
    }

    fn events(&self, path: &str) -> Vec<Value> {
        let answer = self.send("GET", path, "");
        assert_eq!(answer.status, 200, "{}", answer.text());
        json_lines(&answer.body)
    }

    /// Which of read, write, delete, metadata read and metadata write it is not refused, with no lasting effect.
    fn rights(&self, stream: &str) -> String {
        let path = format!("/v1/streams/{stream}");
        let tries = [
            ("r", "GET", path.clone(), ""),
            ("w", "POST", path.clone(), r#"{"expected": 99, "events": []}"#),
            ("d", "DELETE", format!("{path}?expected=99"), ""),
            ("R", "GET", format!("{path}/metadata"), ""),
            ("W", "PUT", format!("{path}/metadata?expected=99"), "{}"),
        ];
        tries
            .iter()
            .filter(|(_, method, path, body)| self.send(method, path, body).status != 403)
            .map(|right| right.0)
            .collect()
    }
}

fn set_acl(server: &Server, stream: &str, acl: Value) {
    server
        .send("PUT", &format!("/v1/streams/{stream}/metadata"), &[], &json!({"$acl": acl}).to_string())
        .ok();
}

fn settings(server: &Server, data: Value) -> Answer {
    server.post("/v1/streams/$settings", json!({"events": [{"type": "Set", "data": data}]}))
}

#[test]
fn each_right_falls_back_from_the_stream_to_the_settings_to_the_built_in_lists() {
    let mut server = Server::start_secure();
    let login = server.add_user("ola", &["finance"]);
    let ola = Caller(&server, login.clone());
    assert_eq!(["a", "$a", "$ce-a"].map(|stream| ola.rights(stream)), ["rwdRW", "", ""]);

    settings(
        &server,
        json!({"$userStreamAcl": {"$d": "$admins", "$mw": []}, "$systemStreamAcl": {"$r": ["finance"]}}),
    )
    .ok();
    set_acl(&server, "own", json!({"$w": "kari", "$d": ["ola"], "$mr": "Finance"}));
    set_acl(&server, "$ce-a", json!({"$mr": "$all"}));
    assert_eq!(["a", "$a", "own", "$ce-a"].map(|stream| ola.rights(stream)), ["rwR", "r", "rd", "rR"]);
    assert_eq!(
        [
            ola.send("GET", "/v1/streams/$$own", "").status,
            ola.send("POST", "/v1/streams/$$own", EVENT).status
        ],
        [403, 403]
    );

    // None of these may open what the settings have closed.
    for data in [
        json!({"$userStreamACL": {}}),
        json!({"$userStreamAcl": {"$read": "x"}}),
        json!({"$userStreamAcl": {"$r": 7}}),
        json!([]),
    ] {
        settings(&server, data).problem(400, &["$settings", "malformed"]);
    }
    server.send("DELETE", "/v1/streams/$settings", &[], "").problem(400, &["cannot be deleted"]);
    server.send("PUT", "/v1/streams/$settings/metadata", &[], r#"{"$tb": 99}"#).ok();
    server.restart_secure();
    assert_eq!(["a", "own"].map(|stream| Caller(&server, login.clone()).rights(stream)), ["rwR", "rd"]);
}

#[test]
fn no_link_search_group_or_deletion_gets_around_an_access_list() {
    let server = Server::start_secure();
    let ola = Caller::user(&server, "ola", &[]);
    set_acl(&server, "pay-1", json!({"$r": "hr", "$mw": "hr"}));
    server.post("/v1/streams/pay-1", json!({"events": [{"type": "Raised", "tags": ["t"]}]})).ok();
    server.post("/v1/streams/pay-2", json!({"events": [{"type": "Open", "tags": ["t"]}]})).ok();
    // 0@pay-1, 0@$credentials and 0@pay-2
    let links = ["MEBwYXktMQ==", "MEAkY3JlZGVudGlhbHM=", "MEBwYXktMg=="]
        .map(|data| json!({"type": "$>", "data_base64": data}));
    ola.send("POST", "/v1/streams/picks", &json!({ "events": links }).to_string()).ok();

    assert_eq!(each(&server.events("/v1/streams/picks"), "type"), json!(["Raised", "$>", "Open"]));
    assert_eq!(each(&ola.events("/v1/streams/picks"), "type"), json!(["$>", "$>", "Open"]));
    assert!(ola.events("/v1/streams/picks?type=Raised").is_empty());
    assert_eq!(each(&ola.events("/v1/events?resolve=true"), "type"), json!(["Open", "$>", "$>", "Open"]));
    assert_eq!(each(&ola.events("/v1/events?tag=t"), "stream"), json!(["pay-2"]));

    server.run(&["group", "create", "picks", "g", "--retries", "1"]);
    assert_eq!(
        each(&json_lines(&ola.send("POST", "/v1/groups/picks/g/pull", "").body), "type"),
        json!(["Open"])
    );
    ola.send("POST", "/v1/groups/picks/g/pull", "").problem(403, &["may not read stream pay-1"]);
    let parked = server.eventually(|| server.run_json(&["consumers", "parked", "group", "picks::g"]).pop());
    assert_eq!(
        parked["reason"],
        "user ola may not read stream pay-1; ask an admin for that right, on delivery 2"
    );

    assert_eq!(ola.send("DELETE", "/v1/streams/pay-1", "").status, 204);
    ola.send("POST", "/v1/streams/pay-1", EVENT).ok();
    assert_eq!(ola.rights("pay-1"), "wdR");
    assert_eq!(each(&ola.events("/v1/events?category=pay"), "stream"), json!(["pay-2"]));
    ola.send("GET", "/v1/events?hidden=true", "").problem(403, &["$all"]);
    server.write_file("rows.csv", "when\n2027-01-01\n");
    let import =
        ["import", "rows.csv", "--stream", "pay-2", "--type", "T", "--time", "{when}", "--user", "ola"];
    assert!(server.command(&import).env("ANNALS_PASSWORD", "ola-password").status().unwrap().success());
}

#[test]
fn the_right_to_read_all_shows_every_stream() {
    let server = Server::start_secure();
    let auditor = Caller::user(&server, "auditor", &[]);
    set_acl(&server, "pay-1", json!({"$r": "hr"}));
    server.append("pay-1", &["Raised"]);
    assert!(auditor.events("/v1/events").is_empty());
    server.run(&["append", "$$$all", "$metadata", r#"{"$acl": {"$r": "auditor"}}"#]);
    assert_eq!(each(&auditor.events("/v1/events?hidden=true"), "type"), json!(["Raised"]));
}

#[test]
fn credentials_reach_no_reader_and_the_servers_own_streams_take_no_writes() {
    let mut server = Server::start_secure();
    let (token, _) = Caller::user(&server, "ola", &[]).token(json!({"name": "t", "allow": ["read"]}));
    let token = token.1.replace("Bearer ", "");
    server.run(&["group", "create", "a", "g"]);
    for _ in ["with logins", "without"] {
        assert_eq!(each(&server.events("/v1/events?system=true&hidden=true"), "stream"), json!(["$users"]));
        assert!(server.events("/v1/events?system=true&type=$UserSaved").is_empty());
        server.get("/v1/streams/$et-$UserSaved").problem(404, &[]);
        server.get("/v1/streams/$credentials").problem(403, &["belongs to the server"]);
        server.run(&["group", "create", "$credentials", &server.head().to_string()]);
        server.send("POST", "/v1/groups/$credentials/g/pull", &[], "").problem(403, &[]);
        for stream in
            ["$credentials", "$$$credentials", "$consumer-groups", "$persistentsubscription-a::g-checkpoint"]
        {
            server
                .send("POST", &format!("/v1/streams/{stream}"), &[], EVENT)
                .problem(403, &["belongs to the server"]);
        }
        assert!(server.restart(&[]));
    }
    for file in server.folder.path().join("annals-data/log").read_dir().unwrap() {
        let bytes = String::from_utf8_lossy(&std::fs::read(file.unwrap().path()).unwrap()).into_owned();
        assert!([ADMIN_PASSWORD, "ola-password", &token].iter().all(|secret| !bytes.contains(secret)));
    }
}

#[test]
fn a_token_has_no_more_than_its_scope_and_its_user() {
    let server = Server::start_secure();
    let (admin, ola) = (Caller(&server, basic("admin", ADMIN_PASSWORD)), Caller::user(&server, "ola", &[]));
    for stream in ["order-1", "pay-1"] {
        server.append(stream, &["T"]);
    }
    let (shop, _) = admin
        .token(json!({"name": "shop", "allow": ["read", "write"], "streams": ["order-*", "cart", "$*"]}));
    assert_eq!(
        ["order-1", "cart", "cart-1", "pay-1"].map(|stream| shop.rights(stream)),
        ["rwR", "rwR", "", ""]
    );
    assert_eq!(each(&shop.events("/v1/events"), "stream"), json!(["order-1"]));
    assert_eq!(each(&shop.events("/v1/streams/$streams"), "type"), json!(["T", "$>"]));
    shop.send("POST", "/v1/streams/$settings", EVENT).problem(403, &["token"]);
    let as_password = Caller(&server, basic("$token", &shop.1.replace("Bearer ", "")));
    assert_eq!(as_password.rights("order-1"), "rwR");

    let everything = json!({"name": "all", "allow": ["read", "write", "delete", "monitor", "manage"]});
    let (wide, _) = ola.token(everything.clone());
    assert_eq!(["a", "$a"].map(|stream| wide.rights(stream)), ["rwdRW", ""]);
    wide.send("GET", "/metrics", "").problem(403, &["user ola may not"]);
    wide.send("POST", "/v1/tokens", &everything.to_string()).problem(403, &["token"]);

    let (manager, _) = admin.token(everything);
    for (method, login) in [("PUT", "new"), ("PATCH", "admin")] {
        manager
            .send(method, &format!("/v1/users/{login}"), r#"{"password": "own-password"}"#)
            .problem(403, &["token"]);
    }

    let (scraper, _) = admin.token(json!({"name": "prometheus", "allow": ["monitor"]}));
    assert_eq!(scraper.send("GET", "/metrics", "").status, 200);
    for (method, path, body) in [
        ("GET", "/v1/events", ""),
        ("GET", "/v1/users", ""),
        ("POST", "/v1/events", r#"{"events": [], "fail_if": {"query": []}}"#),
    ] {
        scraper.send(method, path, body).problem(403, &["token"]);
    }

    let soon = jiff::Timestamp::now() + std::time::Duration::from_secs(3);
    let (brief, _) = ola.token(json!({"name": "brief", "allow": ["read"], "expires": soon}));
    server.eventually(|| (brief.send("GET", "/v1/events", "").status == 401).then_some(()));
    assert!(jiff::Timestamp::now() >= soon);
}

#[test]
fn taking_access_away_ends_running_subscriptions_before_their_next_event() {
    let server = Server::start_secure();
    let patch = |login: &str, body: Value| {
        drop(server.send("PATCH", &format!("/v1/users/{login}"), &[], &body.to_string()).ok())
    };
    type Revoke<'a> = &'a dyn Fn(&str, &str);
    let cases: [(&str, bool, u16, Revoke); 8] = [
        ("disabled", false, 401, &|login, _| patch(login, json!({"disabled": true}))),
        ("disabled-token", true, 401, &|login, _| patch(login, json!({"disabled": true}))),
        ("password", false, 401, &|login, _| patch(login, json!({"password": "another-password"}))),
        ("role", false, 401, &|login, _| patch(login, json!({"roles": []}))),
        ("deleted", true, 401, &|login, _| drop(server.run(&["user", "delete", login, "--yes"]))),
        ("revoked", true, 401, &|_, token| drop(server.run(&["token", "revoke", token]))),
        ("acl", false, 403, &|stream, _| set_acl(&server, stream, json!({"$r": []}))),
        ("settings", false, 403, &|_, _| {
            drop(settings(&server, json!({"$userStreamAcl": {"$r": "$admins"}})).ok())
        }),
    ];
    for (n, (name, by_token, status, revoke)) in cases.into_iter().enumerate() {
        let user = Caller::user(&server, name, &["staff"]);
        let (token, id) = user.token(json!({"name": "t", "allow": ["read"]}));
        let authorization = if by_token { token.1 } else { user.1 };
        let mut messages =
            server.subscribe(&format!("/v1/streams/{name}"), &[("authorization", &authorization)]);
        assert_eq!(messages.next().unwrap().name, "caught-up");
        // Gaining a right ends nothing.
        patch(name, json!({"roles": ["staff", "more"], "full_name": "Renamed"}));
        server.append(name, &["Before"]);
        assert_eq!(messages.next().unwrap().data["type"], "Before", "{name}");

        revoke(name, &id);
        // A quiet subscription ends too.
        if n % 4 != 2 {
            server.append(name, &["After"]);
        }
        let rest: Vec<_> = messages.map(|message| (message.name, message.data["status"].clone())).collect();
        assert_eq!(rest, [("error".to_owned(), json!(status))], "{name}");
    }
}

#[test]
fn commands_follow_the_streams_access_list_and_keys_are_each_users_own() {
    let server = Server::start_secure();
    let files = json!({
        "a.aggregate.js": "export default { commands: { Do: (_, data, { user }) => [{ type: 'Done', data: { user } }] }, on: { Done() {} } }",
        "s.saga.js": "export default { start: 'now', key: () => 'k', starts: ['Done'], on: { Done(saga, { data }) { saga.state = data } } }",
    });
    server.post("/v1/definitions", json!({"files": files})).ok();
    let acl = r#"{"$acl": {"$r": "reader", "$w": ["one", "two"]}}"#;
    server.send("PUT", "/v1/streams/a-1/metadata", &[], acl).ok();
    let [one, two, reader] = ["one", "two", "reader"].map(|login| Caller::user(&server, login, &[]));
    let command = |caller: &Caller| {
        server.send(
            "POST",
            "/v1/aggregates/a/1/commands/Do",
            &[("authorization", &caller.1), ("idempotency-key", "k")],
            "{}",
        )
    };
    assert_eq!(
        [&one, &two, &one].map(|caller| command(caller).ok()["events"][0]["data"]["user"].clone()),
        ["one", "two", "one"]
    );
    assert_eq!(command(&reader).status, 403);
    assert_eq!([&one, &reader].map(|caller| caller.send("GET", "/v1/aggregates/a/1", "").status), [403, 200]);
    assert_eq!(one.send("POST", "/v1/aggregates/a/1/reverse/0", "").status, 403);

    server.eventually(|| Some(server.get("/v1/sagas/s/k")).filter(|answer| answer.text().contains("two")));
    let shown = Caller::user(&server, "operator", &["$ops"]).send("GET", "/v1/sagas/s/k", "").ok();
    assert_eq!([&shown["status"], &shown["state"]], [&json!("running"), &Value::Null]);
}
