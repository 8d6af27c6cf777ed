//! The options that say which server to use, and as whom.

use std::env;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use http::HeaderValue;
use percent_encoding::percent_decode_str;
use ureq::Agent;

use super::Client;
use crate::prompt;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// The server's address, or a KurrentDB connection string
    #[arg(
        long,
        global = true,
        env = "ANNALS_URL",
        hide_env_values = true,
        default_value = "http://127.0.0.1:2113",
        help_heading = "Connection"
    )]
    url: String,
    /// Log in as this user, with the password in ANNALS_PASSWORD or as typed; or set ANNALS_TOKEN
    #[arg(long, global = true, env = "ANNALS_USER", value_name = "LOGIN", help_heading = "Connection")]
    user: Option<String>,
    /// Trust this PEM certificate in place of the system's
    #[arg(long, global = true, env = "ANNALS_CA_FILE", value_name = "FILE", help_heading = "Connection")]
    ca_file: Option<PathBuf>,
}

impl Args {
    pub fn connect(&self) -> Result<Client> {
        let (scheme, rest) = self.url.split_once("://").unwrap_or(("http", &self.url));
        let (credentials, rest) =
            rest.rsplit_once('@').map_or((None, rest), |(credentials, rest)| (Some(credentials), rest));
        let (address, query) = rest.split_once('?').unwrap_or((rest, ""));
        let option = |name: &str| {
            form_urlencoded::parse(query.as_bytes())
                .find(|(key, _)| key.eq_ignore_ascii_case(name))
                .map(|(_, value)| value)
        };
        let has_tls = match scheme.trim_end_matches("+discover") {
            "http" => false,
            "https" => true,
            // People paste the connection string that their KurrentDB client uses.
            "kurrentdb" | "kurrent" | "kdb" | "esdb" => {
                option("tls").is_none_or(|tls| !tls.eq_ignore_ascii_case("false"))
            }
            _ => bail!("cannot connect to {scheme}://{address}; give --url like http://127.0.0.1:2113"),
        };

        let mut config = Agent::config_builder()
            .http_status_as_error(false)
            .proxy(None)
            .max_redirects(0)
            .timeout_connect(Some(Duration::from_secs(10)));
        let (mut login, mut authorization) = (None, None);
        // Without TLS a server has no logins, and a secret would travel in the clear for nothing.
        if has_tls {
            let ca_file = self.ca_file.clone().or_else(|| Some(PathBuf::from(&*option("tlsCaFile")?)));
            config = config
                .tls_config(annals_connections::http_tls(ca_file.as_deref()).map_err(anyhow::Error::msg)?);
            login = self.login(credentials)?;
            let basic = login.as_ref().map(|(user, password)| {
                format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")))
            });
            let header = basic.or_else(|| Some(format!("Bearer {}", secret("ANNALS_TOKEN")?.trim())));
            authorization =
                header.map(HeaderValue::try_from).transpose().context("ANNALS_TOKEN is not a token")?;
        }
        let base = format!("{}://{}", if has_tls { "https" } else { "http" }, address.trim_end_matches('/'));
        Ok(Client { agent: config.build().into(), base, authorization, login })
    }

    /// The user and password: from `--user`, or else from the URL.
    fn login(&self, in_url: Option<&str>) -> Result<Option<(String, String)>> {
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let (user, password) = match (self.user.clone().filter(|user| !user.is_empty()), in_url) {
            (Some(user), _) => (user, None),
            (None, Some(text)) => text
                .split_once(':')
                .map_or((decoded(text), None), |(user, password)| (decoded(user), Some(decoded(password)))),
            (None, None) => return Ok(None),
        };
        // The one with fewer rights is most likely the one meant, so neither is picked in silence.
        ensure!(
            secret("ANNALS_TOKEN").is_none(),
            "both the user {user} and ANNALS_TOKEN are given; keep one"
        );
        let password =
            password.or_else(|| secret("ANNALS_PASSWORD")).map_or_else(|| prompt::password(&user), Ok)?;
        Ok(Some((user, password)))
    }
}

/// Secrets have no flags, because other users of the machine can see those.
fn secret(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}
