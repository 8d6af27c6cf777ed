//! `annals token`.

use std::time::Duration;

use annals_workflows::parse_duration;
use anyhow::Result;
use http::Method;
use jiff::Timestamp;
use serde_json::json;

use crate::client::{self, escaped, given};
use crate::output;

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  annals token create shop --allow read,write --stream 'order-*' --expires-in 90d"
)]
pub struct Args {
    /// What to do [default: list]
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    client: client::Args,
    #[command(flatten)]
    output: output::Args,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List your tokens, or as an admin, everyone's
    List,
    /// Make a bearer token, and print its secret this once
    Create {
        /// What it is for
        name: String,
        /// What it may do, within its user's rights
        #[arg(long, required = true, value_delimiter = ',', value_parser = ["read", "write", "delete", "monitor", "manage"])]
        allow: Vec<String>,
        /// Only on this stream, where a final * stands for any ending; may be repeated
        #[arg(long = "stream", value_name = "STREAM")]
        streams: Option<Vec<String>>,
        /// The user that it acts for [default: yourself]
        #[arg(long = "for", value_name = "LOGIN")]
        owner: Option<String>,
        /// How long it works [default: until it is revoked]
        #[arg(long, value_name = "TIME", value_parser = parse_duration)]
        expires_in: Option<Duration>,
    },
    /// Revoke a token, and end its subscriptions
    Revoke {
        /// Its id, as the list shows it
        id: String,
    },
}

pub fn run(Args { action, client, output }: Args) -> Result<()> {
    let client = client.connect()?;
    match action.unwrap_or(Action::List) {
        Action::List => output.print_list(
            &["id", "user", "name", "allow", "streams", "expires"],
            &client.send(Method::GET, "/v1/tokens", None)?,
        ),
        Action::Create { name, allow, streams, owner, expires_in } => {
            let expires = expires_in
                .map(|time| Timestamp::from_second(Timestamp::now().as_second() + 1)?.checked_add(time))
                .transpose()?;
            let body =
                json!({"name": name, "allow": allow, "streams": streams, "user": owner, "expires": expires});
            output.print_one(
                &["id", "user", "token"],
                &client.send(Method::POST, "/v1/tokens", Some(given(body)))?,
            )
        }
        Action::Revoke { id } => {
            client.send(Method::DELETE, &format!("/v1/tokens/{}", escaped(&id)), None).map(drop)
        }
    }
}
