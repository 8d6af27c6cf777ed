//! A MySQL or MariaDB database.

use std::path::Path;

use mysql_async::{Conn, Error, Opts, OptsBuilder, SslOpts};
use url::Url;

use crate::{is_local, tls};

/// A MySQL or MariaDB database. Clones share it.
#[derive(Clone)]
pub struct MySql(Opts);

impl MySql {
    pub(crate) fn new(url: &mut Url, ca_file: Option<&Path>) -> Result<Self, String> {
        let mut has_tls = !is_local(url) || ca_file.is_some();
        for (key, value) in url.query_pairs() {
            has_tls = match (&*key.to_lowercase().replace(['-', '_'], ""), &*value.to_lowercase()) {
                ("sslmode", "disable" | "disabled") => false,
                ("sslmode", "require" | "required" | "verify-full" | "verify_identity") => true,
                _ => return Err("its url can have only sslmode, as require or disable".to_owned()),
            };
        }
        url.set_query(None);
        url.set_scheme("mysql").ok();
        let options =
            OptsBuilder::from_opts(Opts::from_url(url.as_str()).map_err(|error| error.to_string())?);
        let roots = has_tls.then(|| tls::trusted(ca_file)).transpose()?;
        let tls = roots.map(|roots| {
            SslOpts::default()
                .with_disable_built_in_roots(true)
                .with_root_certs(roots.iter().map(|root| root.to_vec().into()).collect())
        });
        // The library would otherwise move to whatever socket file the server names.
        Ok(Self(
            options
                .ssl_opts(tls)
                .prefer_socket(false)
                .init(vec!["set time_zone = '+00:00', autocommit = 1"])
                .into(),
        ))
    }

    /// A new session, in UTC.
    pub async fn connect(&self) -> Result<Conn, Error> {
        Conn::new(self.0.clone()).await
    }
}
