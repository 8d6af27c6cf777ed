//! The statements that drivers send around their queries: transactions and settings.
//!
//! Nothing is written, so a transaction only has to be reported. Each query in it sees the log as it is then.

use std::collections::BTreeMap;
use std::time::Duration;

use annals_analytics::sql::setting;
use datafusion::sql::sqlparser::ast::{
    Expr, Set, Statement, TransactionIsolationLevel as Level, TransactionMode, Value,
};
use pgwire::messages::response::TransactionStatus;

use crate::failure::{BAD_VALUE, Failure, NOT_SUPPORTED};

const TIMEOUT: &str = "statement_timeout";

/// What a statement that is not a query asks for.
pub(crate) enum Control {
    /// Its tag, and how it leaves the transaction.
    Transaction(&'static str, TransactionStatus),
    Set(String, String),
    Show(String),
    /// Forgets one prepared statement, or all.
    Deallocate(Option<String>),
    /// Forgets all of those, and the settings.
    Discard,
    Nothing(&'static str),
}

/// What a client can change.
#[derive(Clone, Copy, Default)]
pub(crate) struct Settings {
    pub timeout: Option<Duration>,
}

impl Control {
    /// None for a query, and for what is refused as not being one.
    pub fn of(statement: &Statement) -> Result<Option<Self>, Failure> {
        use TransactionStatus::{Idle, Transaction};

        Ok(Some(match statement {
            Statement::StartTransaction { modes, .. } => {
                check(modes).map(|()| Self::Transaction("BEGIN", Transaction))?
            }
            Statement::Commit { .. } => Self::Transaction("COMMIT", Idle),
            Statement::Rollback { savepoint: None, .. } => Self::Transaction("ROLLBACK", Idle),
            Statement::Rollback { .. } => Self::Transaction("ROLLBACK", Transaction),
            Statement::Savepoint { .. } => Self::Nothing("SAVEPOINT"),
            Statement::ReleaseSavepoint { .. } => Self::Nothing("RELEASE"),
            Statement::Set(Set::SetTransaction { modes, .. }) => {
                check(modes).map(|()| Self::Nothing("SET"))?
            }
            Statement::Set(Set::SetTimeZone { value, .. }) => Self::Set("timezone".to_owned(), text(value)),
            Statement::Set(Set::SetNames { charset_name, .. }) => {
                Self::Set("client_encoding".to_owned(), charset_name.value.clone())
            }
            Statement::Set(Set::SingleAssignment { variable, values, .. }) => {
                Self::Set(variable.to_string(), values.iter().map(text).collect::<Vec<_>>().join(", "))
            }
            Statement::Reset(_) => Self::Set(TIMEOUT.to_owned(), "0".to_owned()),
            Statement::ShowVariable { variable } => Self::Show(
                variable.iter().map(|word| word.value.to_lowercase()).collect::<Vec<_>>().join(" "),
            ),
            Statement::Deallocate { name, .. } => {
                Self::Deallocate(Some(name.value.clone()).filter(|name| !name.eq_ignore_ascii_case("all")))
            }
            Statement::Discard { .. } => Self::Discard,
            Statement::Declare { .. } | Statement::Fetch { .. } | Statement::Copy { .. } => {
                let cause = "cursors and COPY are not supported; send the query itself, whose rows come as they are found";
                return Err(Failure::new(NOT_SUPPORTED, cause));
            }
            _ => return Ok(None),
        }))
    }
}

fn check(modes: &[TransactionMode]) -> Result<(), Failure> {
    let is_snapshot = |mode: &_| {
        matches!(mode, TransactionMode::IsolationLevel(Level::RepeatableRead | Level::Serializable))
    };
    let cause =
        "only READ COMMITTED is supported; for one view across queries, give each `where position <= N`";
    if modes.iter().any(is_snapshot) { Err(Failure::new(NOT_SUPPORTED, cause)) } else { Ok(()) }
}

fn text(value: &Expr) -> String {
    match value {
        Expr::Value(value) if let Value::SingleQuotedString(text) = &value.value => text.clone(),
        other => other.to_string().trim_matches('"').to_owned(),
    }
}

impl Settings {
    /// A zone given here is the client machine's, which JDBC sends unasked. Clients are told that it is UTC.
    pub fn at_start(parameters: &BTreeMap<String, String>) -> Result<Self, Failure> {
        let options = parameters.get("options").into_iter().flat_map(|options| options.split_whitespace());
        let options = options
            .filter_map(|option| option.trim_start_matches("-c").trim_start_matches('-').split_once('='));
        let mut settings = Self::default();
        for (name, value) in options.chain(parameters.get(TIMEOUT).map(|value| (TIMEOUT, &**value))) {
            settings.set(name, value)?;
        }
        Ok(settings)
    }

    /// A setting that would change answers is refused, and one that means nothing here is passed over.
    pub fn set(&mut self, name: &str, value: &str) -> Result<(), Failure> {
        let (name, lower) = (name.to_lowercase(), value.to_lowercase());
        let is_any =
            |starts: &[&str]| starts.iter().chain(&["default"]).any(|start| lower.starts_with(start));
        let is_usual = match &*name {
            TIMEOUT => {
                let time =
                    lower.parse().map(Duration::from_millis).ok().or(is_any(&[]).then_some(Duration::ZERO));
                let time = time.or_else(|| lower.parse::<jiff::SignedDuration>().ok()?.try_into().ok());
                let time = time.ok_or_else(|| {
                    Failure::new(BAD_VALUE, format!("{TIMEOUT} is milliseconds, or a time such as '5s'"))
                })?;
                self.timeout = Some(time).filter(|time| !time.is_zero());
                true
            }
            "timezone" => {
                ["utc", "etc/utc", "gmt", "z", "+00:00", "0", "default", "local"].contains(&&*lower)
            }
            "client_encoding" => is_any(&["utf8", "utf-8", "unicode"]),
            "datestyle" => is_any(&["iso"]),
            "standard_conforming_strings" => is_any(&["on"]),
            _ => true,
        };
        let remedy = if name == "timezone" { "; write `time AT TIME ZONE '…'` for another" } else { "" };
        let refusal = || {
            Failure::new(
                NOT_SUPPORTED,
                format!("{name} is always {}{remedy}", setting(&name).unwrap_or_default()),
            )
        };
        is_usual.then_some(()).ok_or_else(refusal)
    }

    pub fn show(&self, name: &str) -> Result<String, Failure> {
        match name {
            TIMEOUT => Ok(self.timeout.map_or("0".to_owned(), |time| format!("{}ms", time.as_millis()))),
            _ => Ok(setting(name)
                .ok_or_else(|| Failure::new("42704", format!("there is no setting {name}")))?
                .to_owned()),
        }
    }
}
