//! Real PostgreSQL and OpenSearch servers, each on a free port of loopback with a folder of its own.
//! `scripts/test` installs them, and says where they are.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, geteuid, kill_process};
use serde_json::Value;
use tempfile::TempDir;

use crate::server::PATIENCE;

/// Neither server runs as root.
const NOBODY: u32 = 65534;

pub struct Service {
    kind: Kind,
    home: PathBuf,
    folder: TempDir,
    pub port: u16,
    child: Option<Child>,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Postgres,
    OpenSearch,
}

impl Service {
    pub fn postgres() -> Self {
        let mut service = Self::new(Kind::Postgres, "ANNALS_TEST_POSTGRES");
        let made = service
            .command("initdb")
            .args(["-A", "trust", "-U", "annals", "-E", "UTF8", "--locale=C", "-N", "data"])
            .status();
        assert!(made.unwrap().success());
        service.start();
        service
    }

    pub fn opensearch() -> Self {
        let mut service = Self::new(Kind::OpenSearch, "ANNALS_TEST_OPENSEARCH");
        let (folder, port) = (service.folder.path(), service.port);
        let settings = format!(
            "discovery.type: single-node\nnetwork.host: 127.0.0.1\nhttp.port: {port}\ntransport.port: 0\n\
             path.data: {0}/data\npath.logs: {0}\ncluster.routing.allocation.disk.threshold_enabled: false\n",
            folder.display()
        );
        let agent =
            format!("-javaagent:{}/libexec/opensearch/agent/opensearch-agent.jar", service.home.display());
        let options = format!("-Xms512m\n-Xmx512m\n-XX:+UseSerialGC\n-XX:TieredStopAtLevel=1\n{agent}\n");
        let logging = "appender.out.type = Console\nappender.out.name = out\nrootLogger.level = warn\nrootLogger.appenderRef.out.ref = out\n";
        fs::create_dir(folder.join("config")).unwrap();
        fs::set_permissions(folder.join("config"), PermissionsExt::from_mode(0o777)).unwrap();
        for (name, text) in
            [("opensearch.yml", &*settings), ("jvm.options", &options), ("log4j2.properties", logging)]
        {
            fs::write(folder.join("config").join(name), text).unwrap();
        }
        service.start();
        service
    }

    fn new(kind: Kind, variable: &str) -> Self {
        let home =
            std::env::var_os(variable).unwrap_or_else(|| panic!("run scripts/test, which sets {variable}"));
        let folder = TempDir::new().unwrap();
        if geteuid().is_root() {
            chown(folder.path(), Some(NOBODY), Some(NOBODY)).unwrap();
        }
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        Self { kind, home: home.into(), folder, port, child: None }
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(self.home.join("bin").join(program));
        let log = fs::File::options().create(true).append(true).open(self.log()).unwrap();
        command
            .current_dir(self.folder.path())
            .stdin(Stdio::null())
            .stderr(log.try_clone().unwrap())
            .stdout(log);
        if geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    fn log(&self) -> PathBuf {
        self.folder.path().join("output.txt")
    }

    pub fn url(&self) -> String {
        match self.kind {
            Kind::Postgres => format!("postgres://annals@127.0.0.1:{}/postgres", self.port),
            Kind::OpenSearch => format!("opensearch://127.0.0.1:{}", self.port),
        }
    }

    pub fn start(&mut self) {
        let child = match self.kind {
            Kind::Postgres => {
                let port = self.port.to_string();
                self.command("postgres")
                    .args(["-D", "data", "-h", "127.0.0.1", "-k", "", "-p", &port])
                    .spawn()
            }
            Kind::OpenSearch => self
                .command("opensearch")
                .env("OPENSEARCH_JAVA_HOME", self.home.join("lib/jvm"))
                .env("OPENSEARCH_PATH_CONF", self.folder.path().join("config"))
                .env("OPENSEARCH_TMPDIR", self.folder.path())
                .spawn(),
        };
        self.child = Some(child.unwrap());
        let started = Instant::now();
        while !self.is_ready() {
            let has_ended = self.child.as_mut().unwrap().try_wait().unwrap().is_some();
            assert!(!has_ended && started.elapsed() < PATIENCE, "{}", read(&self.log()));
            std::thread::sleep(Duration::from_millis(100));
        }
    }

    fn is_ready(&self) -> bool {
        match self.kind {
            Kind::Postgres => self.try_sql("select 1").is_ok(),
            Kind::OpenSearch => {
                self.try_http("GET", "/_cluster/health?wait_for_status=yellow&timeout=1s", "").is_ok()
            }
        }
    }

    /// Ends it with no chance to save.
    pub fn crash(&mut self) {
        if let Some(mut child) = self.child.take() {
            let signal = if self.kind == Kind::Postgres { Signal::QUIT } else { Signal::KILL };
            kill_process(Pid::from_child(&child), signal).ok();
            child.wait().unwrap();
        }
    }

    /// What psql prints, or its error.
    pub fn try_sql(&self, text: &str) -> Result<String, String> {
        let ran = Command::new(self.home.join("bin/psql"))
            .args(["-XAtq", "-c", text, &self.url()])
            .output()
            .unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap().trim().to_owned();
        if ran.status.success() { Ok(text(ran.stdout)) } else { Err(text(ran.stderr)) }
    }

    pub fn try_http(&self, method: &str, path: &str, body: &str) -> Result<Value, ureq::Error> {
        let request =
            http::Request::builder().method(method).uri(format!("http://127.0.0.1:{}{path}", self.port));
        let agent: ureq::Agent = ureq::Agent::config_builder().proxy(None).build().into();
        let mut answer = agent.run(request.header("content-type", "application/json").body(body).unwrap())?;
        Ok(serde_json::from_str(&answer.body_mut().read_to_string()?).unwrap())
    }
}

fn read(path: &Path) -> String {
    fs::read_to_string(path).unwrap_or_default()
}

impl Drop for Service {
    fn drop(&mut self) {
        self.crash();
    }
}
