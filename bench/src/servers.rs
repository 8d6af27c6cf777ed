//! Starts the servers on loopback, and ends them.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::Args;

pub const PEERS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/peers");
/// PostgreSQL will not run as root.
const NOBODY: u32 = 65534;

pub struct Server {
    child: Child,
    stop_with: Signal,
    pub port: u16,
}

#[derive(Clone)]
pub struct Login {
    pub user: &'static str,
    pub password: &'static str,
    pub certificate: PathBuf,
}

pub fn scratch(args: &Args) -> Result<TempDir> {
    let folder = tempfile::Builder::new().prefix("annals-bench-").tempdir_in(&args.folder)?;
    fs::set_permissions(&folder, Permissions::from_mode(0o755))?;
    Ok(folder)
}

impl Server {
    pub fn annals(args: &Args, data: &Path) -> Result<Self> {
        Self::annals_with_config(args, data, "")
    }

    pub fn annals_with_config(args: &Args, data: &Path, config: &str) -> Result<Self> {
        let file = tempfile::NamedTempFile::new()?;
        fs::write(&file, config)?;
        let is_live = |port| {
            let mut answer = [0; 12];
            let mut socket = TcpStream::connect(("127.0.0.1", port)).ok()?;
            socket.write_all(b"GET /health/live HTTP/1.1\r\nHost: localhost\r\n\r\n").ok()?;
            socket.read_exact(&mut answer).ok().filter(|()| answer.ends_with(b"204"))
        };
        let mut command = Command::new(&args.annals);
        command.arg("serve").arg("--config").arg(file.path()).arg("--data").arg(data).arg("--listen");
        Self::start(
            |port| command.arg(port.to_string()).spawn_quietly(),
            Signal::KILL,
            |port| is_live(port).is_some(),
        )
    }

    /// With TLS, and a user who is no admin, so that every request is checked against the access lists.
    pub fn annals_with_tls(args: &Args, data: &Path) -> Result<(Self, Login)> {
        let login =
            Login { user: "bench", password: "bench-password", certificate: data.join("tls/cert.pem") };
        let as_admin = |port: u16, arguments: &[&str]| {
            let url = format!(
                "kurrentdb://admin:{}@127.0.0.1:{port}?tlsCaFile={}",
                login.password,
                login.certificate.display()
            );
            let mut command = Command::new(&args.annals);
            command
                .args(arguments)
                .args(["--url", &url])
                .stdin(Stdio::piped())
                .stdout(Stdio::null())
                .stderr(Stdio::null());
            command.spawn().is_ok_and(|mut child| {
                child.stdin.take().map(|mut input| input.write_all(login.password.as_bytes()));
                child.wait().is_ok_and(|status| status.success())
            })
        };
        let mut command = Command::new(&args.annals);
        command
            .env("ANNALS_ADMIN_PASSWORD", login.password)
            .args(["serve", "--tls", "--data"])
            .arg(data)
            .arg("--listen");
        let server = Self::start(
            |port| command.arg(port.to_string()).spawn_quietly(),
            Signal::KILL,
            |port| as_admin(port, &["user", "create", login.user]),
        )?;
        ensure!(
            as_admin(server.port, &["append", "$$$all", "$metadata", r#"{"$acl": {"$r": "bench"}}"#]),
            "cannot let the user read $all"
        );
        Ok((server, login))
    }

    pub fn nats(args: &Args, data: &Path) -> Result<Self> {
        let mut command = Command::new(&args.nats);
        command.args(["-a", "127.0.0.1", "-js", "-sd"]).arg(data).arg("-p");
        Self::start(|port| command.arg(port.to_string()).spawn_quietly(), Signal::KILL, accepts)
    }

    /// The broker, and then the daemon that Erlang's nodes find each other by.
    pub fn rabbitmq(args: &Args, data: &Path) -> Result<[Self; 2]> {
        let home = args.rabbitmq.as_ref().context("RabbitMQ is not installed")?;
        let mut command = Command::new(home.join("bin/epmd"));
        let epmd = Self::start(
            |port| command.args(["-address", "127.0.0.1", "-port", &port.to_string()]).spawn_quietly(),
            Signal::KILL,
            accepts,
        )?;
        let mut command = Command::new(home.join("lib/rabbitmq/sbin/rabbitmq-server"));
        for (key, name) in [
            ("CONFIG_FILE", "own.conf"),
            ("MNESIA_BASE", "data"),
            ("LOG_BASE", "log"),
            ("ENABLED_PLUGINS_FILE", "plugins"),
        ] {
            command.env(format!("RABBITMQ_{key}"), data.join(name));
        }
        command
            .env("HOME", data)
            .env("PATH", format!("{}/bin:{}", home.display(), std::env::var("PATH")?))
            .env("ERL_EPMD_PORT", epmd.port.to_string())
            .env("ERL_EPMD_ADDRESS", "127.0.0.1")
            .env("RABBITMQ_NODENAME", "bench@localhost")
            .env("RABBITMQ_DIST_PORT", free_port()?.to_string());
        let spawn = |port| {
            fs::create_dir(data)?;
            fs::write(
                data.join("own.conf"),
                format!("listeners.tcp.1 = 127.0.0.1:{port}\ndistribution.listener.interface = 127.0.0.1\n"),
            )?;
            command.spawn_quietly()
        };
        Ok([Self::start(spawn, Signal::TERM, accepts)?, epmd])
    }

    /// This program, with one of its commands that serve.
    pub fn own(name: &str) -> Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        Self::start(|port| command.arg(name).arg(port.to_string()).spawn_quietly(), Signal::KILL, accepts)
    }

    /// One of `peers/`, which takes its port.
    pub fn node(script: &str) -> Result<Self> {
        let mut command = Command::new("node");
        command.env("NODE_ENV", "production").arg(Path::new(PEERS).join(script));
        Self::start(|port| command.arg(port.to_string()).spawn_quietly(), Signal::KILL, accepts)
    }

    /// Also returns the port of its admin API. It syncs its log, and on two cores is quickest with one partition.
    pub fn restate(data: &Path) -> Result<(Self, u16)> {
        let architecture = if cfg!(target_arch = "aarch64") { "arm64" } else { "x64" };
        let program = format!(
            "{PEERS}/node_modules/@restatedev/restate-server-linux-{architecture}/bin/restate-server"
        );
        let (mut command, admin) = (Command::new(program), free_port()?);
        command
            .args([
                "--listen-mode",
                "tcp",
                "--bind-ip",
                "127.0.0.1",
                "--advertised-host",
                "127.0.0.1",
                "--log-filter",
                "error",
            ])
            .args(["--default-num-partitions", "1", "--bind-port", &free_port()?.to_string(), "--base-dir"])
            .arg(data)
            .env("RESTATE_DISABLE_TELEMETRY", "true")
            .env("RESTATE_ADMIN__BIND_ADDRESS", format!("127.0.0.1:{admin}"));
        let spawn =
            |port| command.env("RESTATE_INGRESS__BIND_ADDRESS", format!("127.0.0.1:{port}")).spawn_quietly();
        Ok((Self::start(spawn, Signal::KILL, accepts)?, admin))
    }

    pub fn umadb(args: &Args, data: &Path) -> Result<Self> {
        fs::create_dir(data)?;
        let mut command = Command::new(&args.umadb);
        command.arg("--db-path").arg(data.join("uma.db")).arg("--listen");
        Self::start(|port| command.arg(format!("127.0.0.1:{port}")).spawn_quietly(), Signal::KILL, accepts)
    }

    pub fn postgres(args: &Args, data: &Path) -> Result<Self> {
        fs::create_dir(data)?;
        let is_root = rustix::process::geteuid().is_root();
        if is_root {
            std::os::unix::fs::chown(data, Some(NOBODY), Some(NOBODY))?;
        }
        let program = |name: &str, arguments: &[&str]| {
            let mut command = Command::new(args.postgres.join(name));
            if is_root {
                command.uid(NOBODY).gid(NOBODY);
            }
            command.current_dir(data).args(arguments.iter().map(OsStr::new));
            command
        };
        let made =
            program("initdb", &["-A", "trust", "-U", "postgres", "-E", "UTF8", "--locale=C", "-D", "."])
                .output()?;
        ensure!(made.status.success(), "initdb failed: {}", String::from_utf8_lossy(&made.stderr));

        // The whole table fits its buffers, and no checkpoint or vacuum runs while anything is timed.
        let settings = [
            "listen_addresses=127.0.0.1",
            "unix_socket_directories=",
            "shared_buffers=2GB",
            "max_wal_size=8GB",
            "min_wal_size=4GB",
            "checkpoint_timeout=1h",
            "autovacuum=off",
            "jit=off",
        ];
        let mut command = program("postgres", &["-D", "."]);
        command.args(settings.iter().flat_map(|setting| ["-c", setting])).arg("-p");
        let is_ready =
            |_| fs::read_to_string(data.join("postmaster.pid")).is_ok_and(|status| status.contains("ready"));
        Self::start(|port| command.arg(port.to_string()).spawn_quietly(), Signal::QUIT, is_ready)
    }

    fn start(
        spawn: impl FnOnce(u16) -> Result<Child>,
        stop_with: Signal,
        is_ready: impl Fn(u16) -> bool,
    ) -> Result<Self> {
        let port = free_port()?;
        let mut server = Self { child: spawn(port)?, stop_with, port };
        let started = Instant::now();
        while !is_ready(port) {
            if server.child.try_wait()?.is_some() || started.elapsed() > Duration::from_secs(120) {
                bail!("a server did not start");
            }
            sleep(Duration::from_millis(2));
        }
        Ok(server)
    }

    /// The most memory that it has had resident, in megabytes.
    pub fn peak_memory(&self) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id()))?;
        let kib =
            status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("no peak is reported")?;
        Ok(kib.trim().trim_end_matches(" kB").parse::<f64>()? * 1024.0 / 1e6)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if matches!(self.child.try_wait(), Ok(None)) {
            kill_process(Pid::from_child(&self.child), self.stop_with).ok();
            self.child.wait().ok();
        }
    }
}

pub fn free_port() -> Result<u16> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?.port())
}

fn accepts(port: u16) -> bool {
    TcpStream::connect(("127.0.0.1", port)).is_ok()
}

trait SpawnQuietly {
    fn spawn_quietly(&mut self) -> Result<Child>;
}

impl SpawnQuietly for Command {
    fn spawn_quietly(&mut self) -> Result<Child> {
        let spawned = self.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        spawned.with_context(|| format!("cannot start {:?}", self.get_program()))
    }
}
