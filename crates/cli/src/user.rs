//! `annals user`.

use anyhow::{Context, Result};
use http::Method;
use serde_json::{Value, json};

use crate::client::{self, escaped, given};
use crate::{output, prompt};

const COLUMNS: &[&str] = &["login", "full_name", "roles", "disabled", "updated"];

#[derive(clap::Args)]
#[command(
    after_help = "A new password is asked for on a terminal, and is otherwise the first line of standard input.\n\n\
    Example:\n  annals user create billing --role finance"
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
    /// List all users
    List,
    /// Make a user
    Create(Details),
    /// Change a user's full name, or replace their roles
    Update {
        #[command(flatten)]
        details: Details,
        /// Take all roles away
        #[arg(long, conflicts_with = "roles")]
        no_roles: bool,
    },
    /// Set a user's password, or change your own
    Password {
        /// The user [default: yourself]
        login: Option<String>,
    },
    /// Stop a user's password and tokens from working, and end their subscriptions
    Disable {
        /// The user
        login: String,
    },
    /// Let a disabled user log in again
    Enable {
        /// The user
        login: String,
    },
    /// Delete a user and their tokens
    Delete {
        /// The user
        login: String,
        #[command(flatten)]
        consent: prompt::Consent,
    },
}

#[derive(clap::Args)]
struct Details {
    /// The name to log in with
    login: String,
    /// A role, such as '$admins', '$ops' or one that your access lists name; may be repeated
    #[arg(long = "role", value_name = "ROLE", value_parser = parse_role)]
    roles: Option<Vec<String>>,
    /// A name for people to read
    #[arg(long, value_name = "NAME")]
    full_name: Option<String>,
}

pub fn run(Args { action, client, output }: Args) -> Result<()> {
    let client = client.connect()?;
    let path = |login: &str| format!("/v1/users/{}", escaped(login));
    let save = |method, login: &str, body: Value| {
        output.print_one(COLUMNS, &client.send(method, &path(login), Some(given(body)))?)
    };
    match action.unwrap_or(Action::List) {
        Action::List => output.print_list(COLUMNS, &client.send(Method::GET, "/v1/users", None)?),
        Action::Create(Details { login, roles, full_name }) => save(
            Method::PUT,
            &login,
            json!({"password": prompt::new_password()?, "roles": roles, "full_name": full_name}),
        ),
        Action::Update { details: Details { login, roles, full_name }, no_roles } => save(
            Method::PATCH,
            &login,
            json!({"roles": roles.or(no_roles.then(Vec::new)), "full_name": full_name}),
        ),
        Action::Password { login } => match &client.login {
            Some((own, current)) if login.as_ref().is_none_or(|login| login == own) => {
                let change = json!({"current": current, "password": prompt::new_password()?});
                client.send(Method::POST, &format!("{}/password", path(own)), Some(change)).map(drop)
            }
            _ => save(
                Method::PATCH,
                &login.context("say whose password to set")?,
                json!({"password": prompt::new_password()?}),
            ),
        },
        Action::Disable { login } => save(Method::PATCH, &login, json!({"disabled": true})),
        Action::Enable { login } => save(Method::PATCH, &login, json!({"disabled": false})),
        Action::Delete { login, consent } => {
            client.send(Method::GET, &path(&login), None)?;
            consent.ask(&format!("user {login} will be deleted, with their tokens"))?;
            client.send(Method::DELETE, &path(&login), None).map(drop)
        }
    }
}

fn parse_role(text: &str) -> Result<String, &'static str> {
    Some(text.to_owned())
        .filter(|role| !role.is_empty())
        .ok_or("it is empty; put '$admins' and '$ops' in single quotes")
}
