//! `annals group`: makes and changes consumer groups, those of KurrentDB's clients too.

use std::time::Duration;

use annals_workflows::parse_duration;
use anyhow::Result;
use clap::builder::BoolishValueParser;
use http::Method;
use serde_json::{Value, json};

use crate::client::{self, escaped};
use crate::consumers::COLUMNS;
use crate::output::Format;
use crate::{output, prompt};

#[derive(clap::Args)]
#[command(after_help = "`annals consumers` pauses, resumes, replays and resets groups.\n\n\
    Example:\n  annals group update '$ce-order' billing --ordered --backoff 1s")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    client: client::Args,
    #[command(flatten)]
    output: output::Args,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the groups
    List,
    /// Make a group
    Create {
        #[command(flatten)]
        which: Which,
        #[command(flatten)]
        settings: Settings,
        #[command(flatten)]
        filter: Filter,
    },
    /// Change some of a group's settings; its consumers are dropped, and must connect again
    Update {
        #[command(flatten)]
        which: Which,
        #[command(flatten)]
        settings: Settings,
    },
    /// Show a group's settings, progress and consumers
    Show(Which),
    /// Delete a group, with its checkpoint and its parked events
    Delete {
        #[command(flatten)]
        which: Which,
        #[command(flatten)]
        consent: prompt::Consent,
    },
}

#[derive(clap::Args)]
struct Which {
    /// The stream that it follows, or '$all'
    stream: String,
    /// Its name
    group: String,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Settings, with their defaults for a new group")]
struct Settings {
    /// Its first event: beginning, end, or a revision or position [beginning]
    #[arg(long, value_name = "START")]
    start: Option<String>,
    /// Deliver each stream's events one at a time and in order; a failed one holds back its stream [false]
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    ordered: Option<bool>,
    /// The wait before the first retry, which then doubles [0s]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    backoff: Option<Duration>,
    /// The longest wait before a retry [5m]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    backoff_max: Option<Duration>,
    /// How often an event is delivered again before it is parked [10]
    #[arg(long, value_name = "N")]
    retries: Option<u32>,
    /// How long a consumer has to answer [30s]
    #[arg(long, value_name = "TIME", value_parser = parse_timeout)]
    timeout: Option<Duration>,
    /// Which consumer gets an event [round-robin]
    #[arg(long, value_parser = ["round-robin", "dispatch-to-single", "pinned", "pinned-by-correlation"])]
    strategy: Option<String>,
    /// Deliver a link with its target [true]
    #[arg(long, value_name = "BOOL", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    resolve_links: Option<bool>,
    /// How many consumers may be connected; 0 is any number [0]
    #[arg(long, value_name = "N")]
    max_consumers: Option<u32>,
}

#[derive(clap::Args)]
#[group(multiple = false)]
#[command(next_help_heading = "Which events of '$all'")]
struct Filter {
    /// Those whose stream starts with this; may be repeated
    #[arg(long, value_name = "TEXT")]
    stream_prefix: Vec<String>,
    /// Those whose stream matches this
    #[arg(long, value_name = "REGEX")]
    stream_regex: Option<String>,
    /// Those whose type starts with this; may be repeated
    #[arg(long, value_name = "TEXT")]
    type_prefix: Vec<String>,
    /// Those whose type matches this
    #[arg(long, value_name = "REGEX")]
    type_regex: Option<String>,
}

pub fn run(Args { action, client, output }: Args) -> Result<()> {
    let client = client.connect()?;
    let send = |method, which: &Which, body| {
        client.send(method, &format!("/v1/groups/{}/{}", escaped(&which.stream), escaped(&which.group)), body)
    };
    let group = match action {
        Action::Create { which, settings, filter } => {
            send(Method::PUT, &which, Some(settings.to_json(filter.to_json())))?
        }
        Action::Update { which, settings } => send(Method::PATCH, &which, Some(settings.to_json(None)))?,
        Action::List => {
            let mut consumers: Vec<Value> =
                serde_json::from_str(&client.send(Method::GET, "/v1/consumers", None)?)?;
            consumers.retain(|consumer| consumer["kind"] == "group");
            return output.print_list(&COLUMNS[1..], &json!(consumers).to_string());
        }
        Action::Show(which) => send(Method::GET, &which, None)?,
        Action::Delete { which, consent } => {
            let parked = &serde_json::from_str::<Value>(&send(Method::GET, &which, None)?)?["parked"];
            consent.ask(&format!(
                "group {} will be deleted, with its checkpoint and {parked} parked events",
                which.group
            ))?;
            return send(Method::DELETE, &which, None).map(drop);
        }
    };
    if output.format() == Format::Json {
        return output.print_one(&[], &group);
    }
    // It has too many fields for one row.
    let mut group: serde_json::Map<String, Value> = serde_json::from_str(&group)?;
    let settings =
        group.remove("settings").and_then(|settings| settings.as_object().cloned()).unwrap_or_default();
    let fields =
        group.into_iter().chain(settings.into_iter().map(|(key, value)| (format!("settings.{key}"), value)));
    let rows: Value = fields.map(|(field, value)| json!({"field": field, "value": value})).collect();
    output.print_list(&["field", "value"], &rows.to_string())
}

impl Settings {
    fn to_json(&self, filter: Option<Value>) -> Value {
        let millis = |time: Option<Duration>| time.map(|time| time.as_millis() as u64);
        client::given(json!({
            "start": self.start.as_ref().map(|start| start.parse::<u64>().map_or(json!(start), Value::from)),
            "filter": filter,
            "ordered": self.ordered,
            "backoff_ms": millis(self.backoff),
            "backoff_max_ms": millis(self.backoff_max),
            "retries": self.retries,
            "timeout_ms": millis(self.timeout),
            "strategy": self.strategy,
            "resolve_links": self.resolve_links,
            "max_consumers": self.max_consumers,
        }))
    }
}

impl Filter {
    fn to_json(&self) -> Option<Value> {
        let choices = [
            ("stream", &self.stream_regex, &self.stream_prefix),
            ("type", &self.type_regex, &self.type_prefix),
        ];
        let (on, regex, prefixes) =
            choices.into_iter().find(|(_, regex, prefixes)| regex.is_some() || !prefixes.is_empty())?;
        Some(client::given(json!({"on": on, "regex": regex, "prefixes": prefixes})))
    }
}

fn parse_timeout(text: &str) -> Result<Duration, &'static str> {
    Some(parse_duration(text)?)
        .filter(|time| !time.is_zero())
        .ok_or("with zero every event would time out; give a long time, such as 24h")
}
