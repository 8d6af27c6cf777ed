//! The server's settings, from its flags, its environment and `annals.toml`, in that order of precedence.

use std::collections::BTreeMap;
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs, io};

use annals_analytics::Limits;
use annals_connections::ConnectionSettings;
use serde::{Deserialize, Serialize};
use toml::Value;

const DEFAULT_FILE: &str = "annals.toml";
const USUAL_SQL_MIB: u32 = 1024;
const USUAL_SQL_SECONDS: u32 = 300;

/// What an operator has set. Anything left out has a default.
#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// The data folder.
    pub data: Option<PathBuf>,
    /// The address to listen on.
    pub listen: Option<String>,
    /// The address for SQL over PostgreSQL's protocol.
    pub sql_listen: Option<String>,
    /// Memory for all running SQL queries and process analyses, in MiB.
    pub sql_memory: Option<NonZero<u32>>,
    /// The seconds that one of those may take.
    pub sql_timeout: Option<NonZero<u32>>,
    /// Keep events in memory only.
    pub memory: Option<bool>,
    /// Memory for the store's caches, in MiB.
    pub cache: Option<u32>,
    /// Use TLS, with a self-signed certificate unless one is given.
    pub tls: Option<bool>,
    /// The certificate chain, as PEM.
    pub tls_cert: Option<PathBuf>,
    /// Its private key, as PEM.
    pub tls_key: Option<PathBuf>,
    /// Further names and addresses for a self-signed certificate.
    pub tls_names: Option<Vec<String>>,
    /// Listen beyond loopback with no TLS and no logins.
    pub insecure: Option<bool>,
    /// The first admin's password.
    pub admin_password: Option<String>,
    /// The seconds between pings of a quiet connection, and that it has to answer one.
    pub keep_alive: Option<NonZero<u16>>,
    /// How much is logged.
    pub log_level: Option<LogLevel>,
    /// Log JSON, one object a line.
    pub log_json: Option<bool>,
    /// The other servers that definitions may name. Only the file has them.
    #[serde(default)]
    pub connections: BTreeMap<String, ConnectionSettings>,
}

/// How much is logged.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogLevel {
    /// What has failed in the server.
    Error,
    /// Also what may need looking into, such as failed logins.
    Warn,
    /// Also each change to users, consumers and the server.
    #[default]
    Info,
    /// Also each request and each failed connection.
    Debug,
}

/// Why the settings cannot be used.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message is its variant's documentation")]
pub enum SettingsError {
    #[error("cannot read {}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("{} is not valid: {cause}", path.display())]
    Malformed { path: PathBuf, cause: String },
    #[error("{} uses ${{{name}}}, which is not set; set that environment variable", path.display())]
    Unset { path: PathBuf, name: String },
    #[error("both a data folder and `memory` are set; keep the one that you mean")]
    DataAndMemory,
    #[error("a TLS certificate and its key go together; give both --tls-cert and --tls-key")]
    HalfOfCertificate,
    #[error("TLS is set both on and off; keep either the TLS settings, or `insecure` and `tls = false`")]
    TlsAndNot,
}

impl Settings {
    /// Fills what is not set here from `file`, or from `annals.toml` if there is one.
    pub fn or_file(self, file: Option<&Path>) -> Result<Self, SettingsError> {
        let default = Some(Path::new(DEFAULT_FILE)).filter(|path| path.exists());
        let saved = file.or(default).map(Self::read).transpose()?.unwrap_or_default();
        // Where events go is one choice, so naming a folder here also overrules `memory` in the file.
        let (data, memory) = match (self.data, self.memory) {
            (None, None) => (saved.data, saved.memory),
            (None, Some(false)) => (saved.data, None),
            given => given,
        };
        if data.is_some() && memory == Some(true) {
            return Err(SettingsError::DataAndMemory);
        }
        let settings = Self {
            data,
            memory,
            listen: self.listen.or(saved.listen),
            sql_listen: self.sql_listen.or(saved.sql_listen),
            sql_memory: self.sql_memory.or(saved.sql_memory),
            sql_timeout: self.sql_timeout.or(saved.sql_timeout),
            cache: self.cache.or(saved.cache),
            tls: self.tls.or(saved.tls),
            tls_cert: self.tls_cert.or(saved.tls_cert),
            tls_key: self.tls_key.or(saved.tls_key),
            tls_names: self.tls_names.or(saved.tls_names),
            insecure: self.insecure.or(saved.insecure),
            admin_password: self.admin_password.or(saved.admin_password),
            keep_alive: self.keep_alive.or(saved.keep_alive),
            log_level: self.log_level.or(saved.log_level),
            log_json: self.log_json.or(saved.log_json),
            connections: saved.connections,
        };
        if settings.tls_cert.is_some() != settings.tls_key.is_some() {
            return Err(SettingsError::HalfOfCertificate);
        }
        if settings.has_tls() && (settings.insecure == Some(true) || settings.tls == Some(false)) {
            return Err(SettingsError::TlsAndNot);
        }
        Ok(settings)
    }

    /// Whether the server uses TLS, and so needs logins.
    pub fn has_tls(&self) -> bool {
        self.tls == Some(true) || self.tls_cert.is_some() || self.tls_names.is_some()
    }

    /// The data folder, or none if events stay in memory.
    pub fn folder(&self) -> Option<&Path> {
        (self.memory != Some(true)).then(|| self.data.as_deref().unwrap_or(Path::new("annals-data")))
    }

    /// The address to listen on.
    pub fn address(&self) -> &str {
        self.listen.as_deref().unwrap_or("127.0.0.1:2113")
    }

    pub(crate) fn sql_limits(&self) -> Limits {
        Limits {
            memory_bytes: (self.sql_memory.map_or(USUAL_SQL_MIB, u32::from) as usize) << 20,
            time: Duration::from_secs(self.sql_timeout.map_or(USUAL_SQL_SECONDS, u32::from).into()),
        }
    }

    fn read(path: &Path) -> Result<Self, SettingsError> {
        let text = fs::read_to_string(path)
            .map_err(|cause| SettingsError::Unreadable { path: path.to_owned(), cause })?;
        // The parser's own text quotes the line, which may hold a password.
        let malformed = |mut error: toml::de::Error| {
            let line =
                error.span().map(|span| format!("line {}: ", text[..span.start].matches('\n').count() + 1));
            error.set_input(None);
            let cause = line.unwrap_or_default() + &error.to_string().trim_end().replace('\n', " ");
            SettingsError::Malformed { path: path.to_owned(), cause }
        };
        let mut table: toml::Table = toml::from_str(&text).map_err(malformed)?;
        // After parsing, so that a variable's value is only ever text.
        for (_, value) in table.iter_mut() {
            expand_all(value).map_err(|name| SettingsError::Unset { path: path.to_owned(), name })?;
        }
        let mut settings: Self = table.try_into().map_err(malformed)?;
        settings
            .connections
            .values_mut()
            .for_each(|connection| connection.beside(path.parent().unwrap_or(path)));
        let beside = |other: Option<PathBuf>| Some(path.parent()?.join(other?));
        let (data, tls_cert, tls_key) =
            (beside(settings.data), beside(settings.tls_cert), beside(settings.tls_key));
        Ok(Self { data, tls_cert, tls_key, ..settings })
    }
}

fn expand_all(value: &mut Value) -> Result<(), String> {
    match value {
        Value::String(text) => expand(text).map(|expanded| *text = expanded),
        Value::Array(values) => values.iter_mut().try_for_each(expand_all),
        Value::Table(table) => table.iter_mut().try_for_each(|(_, value)| expand_all(value)),
        _ => Ok(()),
    }
}

/// Replaces each `${NAME}`. The error is a name that is not set.
fn expand(mut text: &str) -> Result<String, String> {
    let mut expanded = String::new();
    while let Some((before, rest)) = text.split_once("${")
        && let Some((name, after)) = rest.split_once('}')
    {
        expanded += before;
        expanded += &env::var(name).map_err(|_| name)?;
        text = after;
    }
    Ok(expanded + text)
}
