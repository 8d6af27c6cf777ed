//! The start of a connection.

use std::io;

use annals_analytics::sql::setting;
use annals_node::{Door, Session};
use base64::prelude::{BASE64_STANDARD, Engine};
use pgwire::api::PgWireConnectionState;
use pgwire::messages::startup::{Authentication, NegotiateProtocolVersion, ParameterStatus, Startup};
use pgwire::messages::{PgWireBackendMessage as Reply, PgWireFrontendMessage as Request, ProtocolVersion};

use crate::Postgres;
use crate::connection::Connection;
use crate::control::Settings;
use crate::failure::Failure;
use crate::wire::Wire;

/// Clients are told these without asking.
const ANNOUNCED: [&str; 9] = [
    "server_version",
    "server_encoding",
    "client_encoding",
    "TimeZone",
    "DateStyle",
    "IntervalStyle",
    "integer_datetimes",
    "standard_conforming_strings",
    "is_superuser",
];

/// Each statement enters again, so that a connection has the rights that its user has now.
pub(crate) struct Login {
    door: Door,
    authorization: Option<String>,
}

impl Login {
    pub async fn session(&self) -> Result<Session, Failure> {
        Ok(self.door.enter(self.authorization.as_ref().map(String::as_bytes)).await?)
    }
}

/// None if the client is refused, or came only to cancel a query.
pub(crate) async fn admit(mut wire: Wire, server: &Postgres) -> io::Result<Option<Connection>> {
    let (login, settings) = match greet(&mut wire, server).await {
        Ok(Some(admitted)) => admitted,
        Ok(None) => return Ok(None),
        Err(mut failure) => {
            failure.is_fatal = true;
            wire.send(failure.reply()).await?;
            return wire.flush().await.map(|()| None);
        }
    };
    wire.client().state = PgWireConnectionState::ReadyForQuery;
    wire.send(Reply::Authentication(Authentication::Ok)).await?;
    for name in ANNOUNCED {
        let value = setting(name).expect("these are among the settings");
        wire.send(Reply::ParameterStatus(ParameterStatus::new(name.to_owned(), value.to_owned()))).await?;
    }
    let cancel = server.cancels.enrol();
    wire.send(Reply::BackendKeyData(cancel.key())).await?;
    Ok(Some(Connection::new(wire, login, cancel, settings)))
}

async fn greet(wire: &mut Wire, server: &Postgres) -> Result<Option<(Login, Settings)>, Failure> {
    let Startup { protocol_number_minor, parameters, .. } = match wire.receive().await? {
        Some(Request::Startup(startup)) if startup.protocol_number_major == 3 => startup,
        Some(Request::CancelRequest(request)) => {
            server.cancels.request(&request);
            return Ok(None);
        }
        Some(_) => return Err(Failure::protocol("the client must start with version 3 of the protocol")),
        None => return Ok(None),
    };
    let unknown: Vec<_> = parameters.keys().filter(|name| name.starts_with("_pq_.")).cloned().collect();
    if protocol_number_minor > 0 || !unknown.is_empty() {
        let offer = NegotiateProtocolVersion::new(ProtocolVersion::PROTOCOL3_0.into(), unknown);
        wire.send(Reply::NegotiateProtocolVersion(offer)).await?;
    }
    wire.client().protocol_version = ProtocolVersion::PROTOCOL3_0;
    wire.client().state = PgWireConnectionState::AuthenticationInProgress;

    let authorization = match server.node.has_logins() {
        true => Some(ask_password(wire, parameters.get("user").map_or("", String::as_str)).await?),
        false => None,
    };
    let login = Login { door: Door::new(server.node.clone(), wire.from()), authorization };
    login.session().await?;
    Ok(Some((login, Settings::at_start(&parameters)?)))
}

/// Only hashes are stored, so the password itself is needed, and it is never asked for in the clear.
async fn ask_password(wire: &mut Wire, user: &str) -> Result<String, Failure> {
    if !wire.client().is_secure {
        return Err(Failure::fatal(
            "28000",
            "this server takes only TLS; connect with sslmode=verify-full or require",
        ));
    }
    wire.send(Reply::Authentication(Authentication::CleartextPassword)).await?;
    wire.flush().await?;
    let Some(Request::PasswordMessageFamily(message)) = wire.receive().await? else {
        return Err(Failure::protocol("the client did not send a password"));
    };
    let password = message.into_password().map_err(Failure::protocol)?.password;
    Ok(format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}"))))
}
