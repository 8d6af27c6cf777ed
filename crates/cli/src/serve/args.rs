//! The options of `annals serve`.

use std::num::NonZero;
use std::path::PathBuf;

use annals_node::{LogLevel, Settings, SettingsError};
use clap::builder::BoolishValueParser;

use crate::log_level;

/// A flag that can also be switched off, to overrule the file.
fn switch(arg: clap::Arg) -> clap::Arg {
    arg.num_args(0..=1)
        .require_equals(true)
        .default_missing_value("true")
        .value_name("BOOL")
        .value_parser(BoolishValueParser::new())
        .hide_possible_values(true)
}

#[derive(clap::Args)]
#[command(
    mut_args = |arg| if ["memory", "tls", "insecure", "log_json"].contains(&arg.get_id().as_str()) { switch(arg) } else { arg },
    after_help = "With TLS, every request needs a login. The first start makes the user `admin`, with the password in \
        ANNALS_ADMIN_PASSWORD, or else with a new one that is printed once."
)]
pub struct Args {
    /// The data folder [default: ./annals-data]
    #[arg(long, env = "ANNALS_DATA", value_name = "DIR")]
    data: Option<PathBuf>,
    /// The address for gRPC and HTTP; port 0 picks a free one [default: 127.0.0.1:2113]
    #[arg(long, env = "ANNALS_LISTEN", value_name = "ADDR")]
    listen: Option<String>,
    /// A file with any of these settings [default: ./annals.toml, if it exists]
    #[arg(long, env = "ANNALS_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// Keep events in memory only, and lose them on exit
    #[arg(long, env = "ANNALS_MEMORY")]
    memory: Option<bool>,
    /// Memory for the index's caches, in MiB [default: 160]
    #[arg(long, env = "ANNALS_CACHE", value_name = "MIB")]
    cache: Option<u32>,
    /// Ping a quiet gRPC connection this often, and drop it if it takes as long to answer [default: 10]
    #[arg(long, env = "ANNALS_KEEP_ALIVE", value_name = "SECONDS")]
    keep_alive: Option<NonZero<u16>>,
    /// How much to log [default: info]
    #[arg(long, env = "ANNALS_LOG_LEVEL", value_name = "LEVEL", value_parser = log_level::parser(), ignore_case = true)]
    log_level: Option<LogLevel>,
    /// Log JSON, one object a line
    #[arg(long, env = "ANNALS_LOG_JSON")]
    log_json: Option<bool>,
    /// Also take SQL from PostgreSQL's clients at this address, with the same users and TLS
    #[arg(long, env = "ANNALS_SQL_LISTEN", value_name = "ADDR", help_heading = "SQL", hide = cfg!(not(feature = "sql")))]
    sql_listen: Option<String>,
    /// Memory for all running SQL queries and process analyses together, in MiB [default: 1024]
    #[arg(long, env = "ANNALS_SQL_MEMORY", value_name = "MIB", help_heading = "SQL")]
    sql_memory: Option<NonZero<u32>>,
    /// The time limit of each of those [default: 300]
    #[arg(long, env = "ANNALS_SQL_TIMEOUT", value_name = "SECONDS", help_heading = "SQL")]
    sql_timeout: Option<NonZero<u32>>,
    /// Use TLS and logins, with a self-signed certificate that is kept in the data folder
    #[arg(long, env = "ANNALS_TLS", help_heading = "Security")]
    tls: Option<bool>,
    /// A further host name or address for the self-signed certificate; may be repeated
    #[arg(
        long = "tls-name",
        env = "ANNALS_TLS_NAMES",
        value_name = "NAME",
        value_delimiter = ',',
        help_heading = "Security"
    )]
    tls_names: Option<Vec<String>>,
    /// Use TLS and logins, with this PEM certificate chain; SIGHUP reads it again
    #[arg(long, env = "ANNALS_TLS_CERT", value_name = "FILE", help_heading = "Security")]
    tls_cert: Option<PathBuf>,
    /// The certificate's PEM private key
    #[arg(long, env = "ANNALS_TLS_KEY", value_name = "FILE", help_heading = "Security")]
    tls_key: Option<PathBuf>,
    /// Listen beyond loopback with no TLS, so that whoever can reach the port can do everything
    #[arg(long, env = "ANNALS_INSECURE", help_heading = "Security")]
    insecure: Option<bool>,
}

impl Args {
    pub fn settings(self) -> Result<Settings, SettingsError> {
        let Self {
            data,
            listen,
            sql_listen,
            sql_memory,
            sql_timeout,
            config,
            memory,
            cache,
            keep_alive,
            log_level,
            log_json,
            tls,
            tls_names,
            tls_cert,
            tls_key,
            insecure,
        } = self;
        // It has no flag, because other users of the machine can see those.
        let admin_password =
            std::env::var("ANNALS_ADMIN_PASSWORD").ok().filter(|password| !password.is_empty());
        Settings {
            data,
            listen,
            sql_listen,
            sql_memory,
            sql_timeout,
            memory,
            cache,
            tls,
            tls_cert,
            tls_key,
            tls_names,
            insecure,
            admin_password,
            keep_alive,
            log_level,
            log_json,
            connections: Default::default(),
        }
        .or_file(config.as_deref())
    }
}
