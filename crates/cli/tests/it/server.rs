//! Starts real servers, and talks to them.

use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tempfile::TempDir;
use ureq::http::{HeaderMap, Request};
use ureq::tls::{Certificate, RootCerts, TlsConfig};

/// Far longer than anything should take. It turns a hang into a failure.
pub const PATIENCE: Duration = Duration::from_secs(300);

pub const ADMIN_PASSWORD: &str = "admin-password";
const SECURE: [(&str, &str); 2] = [("ANNALS_TLS", "true"), ("ANNALS_ADMIN_PASSWORD", ADMIN_PASSWORD)];

pub fn basic(login: &str, password: &str) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(format!("{login}:{password}")))
}

/// `scripts/test --long` asks for the full-size runs.
pub fn sized<T>(quick: T, long: T) -> T {
    if std::env::var_os("ANNALS_TEST_LONG").is_some() { long } else { quick }
}

/// The real permit log, which is not ours to ship.
pub fn receipt_log() -> Option<PathBuf> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/data/process/receipt/log.csv");
    if !path.exists() {
        eprintln!("left out: this test needs {}", path.display());
    }
    path.exists().then_some(path)
}

pub fn annals() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_annals"));
    for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("ANNALS_")) {
        command.env_remove(name);
    }
    command
}

/// With TLS, its requests and commands are the admin's, unless they say otherwise.
pub struct Server {
    pub child: Child,
    pub address: String,
    url: String,
    pub folder: TempDir,
    agent: ureq::Agent,
}

pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

/// Starts `command`, and returns it with its URL once it says that it is ready.
pub fn spawn_ready(command: &mut Command) -> Option<(Child, String)> {
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    let mut line = String::new();
    BufReader::new(child.stdout.take().unwrap()).read_line(&mut line).unwrap();
    let Some(url) = line.split(' ').find(|word| word.starts_with("http")) else {
        child.wait().unwrap();
        return None;
    };
    Some((child, url.to_owned()))
}

fn agent(certificate: &Path) -> ureq::Agent {
    let trusted = std::fs::read(certificate).map(|pem| Certificate::from_pem(&pem).unwrap());
    let tls = TlsConfig::builder().root_certs(RootCerts::from(trusted));
    let config = ureq::Agent::config_builder()
        .tls_config(
            tls.unversioned_rustls_crypto_provider(rustls::crypto::aws_lc_rs::default_provider().into())
                .build(),
        )
        .http_status_as_error(false)
        .max_redirects(0)
        .proxy(None)
        .timeout_global(Some(PATIENCE));
    config.max_idle_connections_per_host(32).max_idle_connections(32).build().into()
}

impl Server {
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    pub fn start_with(environment: &[(&str, &str)]) -> Self {
        Self::start_in(TempDir::new().unwrap(), environment)
    }

    pub fn start_secure() -> Self {
        Self::start_with(&SECURE)
    }

    pub fn start_in(folder: TempDir, environment: &[(&str, &str)]) -> Self {
        let (child, url) = Self::spawn(&folder, environment).unwrap();
        let mut server = Self { child, address: String::new(), url, folder, agent: ureq::agent() };
        server.meet();
        server
    }

    fn meet(&mut self) {
        self.address = self.url.split_once("://").unwrap().1.to_owned();
        self.agent = agent(&self.certificate());
    }

    pub fn certificate(&self) -> PathBuf {
        self.folder.path().join("annals-data/tls/cert.pem")
    }

    fn spawn(folder: &TempDir, environment: &[(&str, &str)]) -> Option<(Child, String)> {
        spawn_ready(
            annals()
                .current_dir(folder)
                .args(["serve", "--listen", "127.0.0.1:0"])
                .envs(environment.iter().copied()),
        )
    }

    /// Kills it if it still runs, and starts it again on the same data. Returns whether it came up.
    pub fn restart(&mut self, environment: &[(&str, &str)]) -> bool {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
        let Some(started) = Self::spawn(&self.folder, environment) else { return false };
        (self.child, self.url) = started;
        self.meet();
        true
    }

    pub fn restart_secure(&mut self) {
        assert!(self.restart(&SECURE));
    }

    /// Returns the user's `Authorization`. Their password is their login and `-password`.
    pub fn add_user(&self, login: &str, roles: &[&str]) -> String {
        let password = format!("{login}-password");
        self.send(
            "PUT",
            &format!("/v1/users/{login}"),
            &[],
            &json!({"password": password, "roles": roles}).to_string(),
        )
        .created();
        basic(login, &password)
    }

    pub fn head(&self) -> u64 {
        self.get("/v1/events?limit=0").header("annals-position").parse().unwrap()
    }

    pub fn eventually<T>(&self, find: impl Fn() -> Option<T>) -> T {
        let started = std::time::Instant::now();
        loop {
            assert!(started.elapsed() < PATIENCE, "it never happened");
            match find() {
                Some(found) => return found,
                None => std::thread::sleep(Duration::from_millis(20)),
            }
        }
    }

    pub fn signal(&self, signal: rustix::process::Signal) {
        rustix::process::kill_process(rustix::process::Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn try_send(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: &[u8],
    ) -> Result<Answer, ureq::Error> {
        let (parts, mut body) = self.open(method, path, headers, body)?.into_parts();
        let body = body.with_config().limit(u64::MAX).read_to_vec()?;
        Ok(Answer { status: parts.status.as_u16(), headers: parts.headers, body })
    }

    fn open(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: &[u8],
    ) -> Result<ureq::http::Response<ureq::Body>, ureq::Error> {
        let admin = basic("admin", ADMIN_PASSWORD);
        let is_admin =
            self.url.starts_with("https") && headers.iter().all(|(name, _)| *name != "authorization");
        let headers = headers.iter().copied().chain(is_admin.then_some(("authorization", &*admin)));
        let request = Request::builder().method(method).uri(format!("{}{path}", self.url));
        let request = headers
            .filter(|(_, value)| !value.is_empty())
            .fold(request, |request, (name, value)| request.header(name, value));
        if body.is_empty() { self.agent.run(request.body(())?) } else { self.agent.run(request.body(body)?) }
    }

    pub fn send(&self, method: &str, path: &str, headers: &[(&str, &str)], body: &str) -> Answer {
        self.try_send(method, path, headers, body.as_bytes()).unwrap()
    }

    pub fn get(&self, path: &str) -> Answer {
        self.send("GET", path, &[], "")
    }

    pub fn post(&self, path: &str, body: Value) -> Answer {
        self.send("POST", path, &[], &body.to_string())
    }

    /// Appends events of these types, with no data.
    pub fn append(&self, stream: &str, types: &[&str]) -> Value {
        let events: Vec<_> = types.iter().map(|name| json!({ "type": name })).collect();
        self.post(&format!("/v1/streams/{stream}"), json!({ "events": events })).ok()
    }

    pub fn events(&self, path: &str) -> Vec<Value> {
        let answer = self.get(path);
        assert_eq!(answer.status, 200, "{}", answer.text());
        json_lines(&answer.body)
    }

    pub fn subscribe(&self, path: &str, headers: &[(&str, &str)]) -> Messages {
        let response =
            self.open("GET", path, &[headers, &[("accept", "text/event-stream")]].concat(), &[]).unwrap();
        assert_eq!(
            (response.status().as_u16(), response.headers()["content-type"].to_str().unwrap()),
            (200, "text/event-stream")
        );
        Messages(BufReader::new(Box::new(response.into_body().into_reader())))
    }

    /// A client command, run in the server's folder.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = annals();
        command
            .current_dir(&self.folder)
            .envs([("ANNALS_URL", &*self.url), ("ANNALS_USER", "admin"), ("ANNALS_PASSWORD", ADMIN_PASSWORD)])
            .env("ANNALS_CA_FILE", self.certificate())
            .args(arguments);
        command
    }

    /// Runs a command that must succeed, and returns what it printed.
    pub fn run(&self, arguments: &[&str]) -> String {
        let Output { status, stdout, stderr } = self.command(arguments).output().unwrap();
        assert!(status.success(), "{}", String::from_utf8_lossy(&stderr));
        String::from_utf8(stdout).unwrap()
    }

    pub fn run_json(&self, arguments: &[&str]) -> Vec<Value> {
        json_lines(self.run(arguments).as_bytes())
    }

    /// Runs a command that must fail, and returns its message.
    pub fn fail(&self, arguments: &[&str]) -> String {
        failure(&mut self.command(arguments))
    }

    pub fn write_file(&self, name: &str, contents: impl AsRef<[u8]>) {
        let path = self.folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, contents).unwrap();
    }
}

pub fn failure(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    assert!(!status.success(), "{}", String::from_utf8_lossy(&stdout));
    String::from_utf8(stderr).unwrap()
}

impl Drop for Server {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

pub fn json_lines(text: &[u8]) -> Vec<Value> {
    str::from_utf8(text).unwrap().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// One field of each event, as a JSON list.
pub fn each(events: &[Value], field: &str) -> Value {
    events.iter().map(|event| event[field].clone()).collect()
}

#[track_caller]
pub fn assert_says(message: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| message.contains(part)), "{message:?} should have {parts:?}");
}

impl Answer {
    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers[name].to_str().unwrap()
    }

    #[track_caller]
    pub fn ok(&self) -> Value {
        assert_eq!(self.status, 200, "{}", self.text());
        serde_json::from_slice(&self.body).unwrap()
    }

    #[track_caller]
    pub fn created(&self) -> Value {
        assert_eq!(self.status, 201, "{}", self.text());
        serde_json::from_slice(&self.body).unwrap()
    }

    /// Checks that it is a problem with this status, whose detail has these words.
    #[track_caller]
    pub fn problem(&self, status: u16, words: &[&str]) -> Value {
        assert_eq!(
            (self.status, self.header("content-type")),
            (status, "application/problem+json"),
            "{}",
            self.text()
        );
        let problem: Value = serde_json::from_slice(&self.body).unwrap();
        assert_says(problem["detail"].as_str().unwrap(), words);
        problem
    }
}

/// Server-sent events.
pub struct Messages(BufReader<Box<dyn Read + Send>>);

#[derive(Debug, Default)]
pub struct Message {
    pub name: String,
    pub id: Option<u64>,
    pub data: Value,
}

impl Iterator for Messages {
    type Item = Message;

    fn next(&mut self) -> Option<Message> {
        let mut message = None::<Message>;
        for line in self.0.by_ref().lines().map(Result::unwrap) {
            match line.split_once(": ") {
                Some(("event", name)) => message.get_or_insert_default().name = name.to_owned(),
                Some(("id", id)) => message.get_or_insert_default().id = Some(id.parse().unwrap()),
                Some(("data", data)) => {
                    message.get_or_insert_default().data = serde_json::from_str(data).unwrap()
                }
                None if line.is_empty() && message.is_some() => return message,
                _ => assert!(["", ":"].contains(&&*line), "{line}"),
            }
        }
        None
    }
}
