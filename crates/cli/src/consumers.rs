//! `annals consumers`: shows and controls consumers of every kind.

use std::time::Duration;

use annals_workflows::parse_duration;
use anyhow::Result;
use http::Method;

use crate::client::{self, escaped};
use crate::{output, prompt};

pub const COLUMNS: &[&str] = &["kind", "name", "state", "position", "lag", "parked", "error"];

#[derive(clap::Args)]
#[command(
    after_help = "A group's name is STREAM::GROUP.\n\nExample:\n  annals consumers pause group orders::billing"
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
    /// List all consumers, with their state, lag and errors
    List,
    /// Stop giving it events, until it is resumed
    Pause(Which),
    /// Carry on after a pause or a fault
    Resume(Which),
    /// Offer it its parked events again
    Replay(Which),
    /// Forget its progress and its parked events, and start it over
    Reset {
        #[command(flatten)]
        which: Which,
        #[command(flatten)]
        consent: prompt::Consent,
    },
    /// Park the event that a model has stopped at, and go on
    Skip(Which),
    /// List its parked events, with the reasons
    Parked {
        #[command(flatten)]
        which: Which,
        /// At most this many, oldest first
        #[arg(long, default_value_t = 1000, value_name = "N")]
        limit: u64,
    },
    /// Wait until it has finished or parked all of its events up to a position
    Wait {
        #[command(flatten)]
        which: Which,
        /// The position, as an append answers it
        position: u64,
        /// Fail after this long
        #[arg(long, default_value = "1m", value_name = "TIME", value_parser = parse_duration)]
        timeout: Duration,
    },
}

#[derive(clap::Args)]
struct Which {
    /// Its kind: group, projection, model, sink or source
    kind: String,
    /// Its name, which for a group is STREAM::GROUP
    name: String,
}

pub fn run(Args { action, client, output }: Args) -> Result<()> {
    let client = client.connect()?;
    let path = |which: &Which| format!("/v1/consumers/{}/{}", escaped(&which.kind), escaped(&which.name));
    let get = |path: &str| client.send(Method::GET, path, None);
    let order = |which, action| {
        output.print_one(COLUMNS, &client.send(Method::POST, &format!("{}/{action}", path(which)), None)?)
    };
    match &action.unwrap_or(Action::List) {
        Action::List => output.print_list(COLUMNS, &get("/v1/consumers")?),
        Action::Pause(which) => order(which, "pause"),
        Action::Resume(which) => order(which, "resume"),
        Action::Replay(which) => order(which, "replay"),
        Action::Skip(which) => order(which, "skip"),
        // The old version answers until the new one has caught up, so nothing is lost.
        Action::Reset { which, .. } if which.kind == "model" => order(which, "reset"),
        Action::Reset { which, consent } => {
            get(&path(which))?;
            let effect = match &*which.kind {
                "projection" => "lose its state and its output, and handle all of its events again",
                "sink" => "send all of its events again",
                "source" => "forget its parked messages",
                _ => "handle all of its events again",
            };
            consent.ask(&format!("{} {} will {effect}", which.kind, which.name))?;
            order(which, "reset")
        }
        Action::Parked { which, limit } => output.print_list(
            &["stream", "revision", "time", "reason"],
            &get(&format!("{}/parked?limit={limit}", path(which)))?,
        ),
        Action::Wait { which, position, timeout } => output.print_one(
            COLUMNS,
            &get(&format!("{}?position={position}&wait={}ms", path(which), timeout.as_millis()))?,
        ),
    }
}
