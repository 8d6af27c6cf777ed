//! Filters on `$all`: as much as possible as a selector, which the index answers, and the rest as a test.

use std::collections::HashMap;

use annals_node::Filter;
use annals_store::{Event, Selector, category_of, limits};
use fancy_regex::RegexBuilder;
use tonic::{Code, Status};

use crate::errors::exception;
use crate::proto::streams::{FilterOptions, Pattern, filter_options};
use crate::wire::required;

const USUAL_WINDOW: u32 = 32;
const REGEX_BYTES: usize = 64 << 10;
const BACKTRACKS: usize = 100_000;
/// Names repeat, so this many of a regex's verdicts are remembered.
const REMEMBERED: usize = 4096;

pub struct Filtering {
    pub selector: Selector,
    pub test: Option<Filter>,
    /// How many events are examined between a subscription's checkpoints, if it has any.
    pub checkpoint_every: Option<u64>,
}

impl Filtering {
    pub fn parse(options: Option<FilterOptions>) -> Result<Self, Status> {
        let Some(options) = options else {
            return Ok(Self { selector: Selector::everything(), test: None, checkpoint_every: None });
        };
        let window = match required(options.window, "filter window")? {
            filter_options::Window::Size(size) => size,
            filter_options::Window::Usual(()) => USUAL_WINDOW,
        };
        let (selector, test) = match required(options.subject, "filter expression")? {
            filter_options::Subject::EventType(pattern) => {
                (Selector::everything(), test(pattern, Event::event_type)?)
            }
            filter_options::Subject::Stream(pattern) => match secondary_index(&pattern)? {
                Some(selector) => (selector, None),
                None => (categories(&pattern), test(pattern, Event::stream)?),
            },
        };
        let checkpoint_every = Some(u64::from(window) * u64::from(options.checkpoint_multiplier.max(1)));
        Ok(Self { selector, test, checkpoint_every })
    }
}

/// KurrentDB names its secondary indexes with a lone stream prefix.
fn secondary_index(pattern: &Pattern) -> Result<Option<Selector>, Status> {
    let Some(name) =
        pattern.prefixes.iter().find(|prefix| prefix.starts_with("$idx-") && pattern.regex.is_empty())
    else {
        return Ok(None);
    };
    if pattern.prefixes.len() > 1 {
        return Err(Status::invalid_argument(format!(
            "the index {name} cannot be combined with other prefixes"
        )));
    }
    let users = Selector { hidden: true, ..Selector::default() };
    match (name.strip_prefix("$idx-ce-"), name.strip_prefix("$idx-et-")) {
        (Some(category), _) => Ok(Some(users.category(category))),
        (_, Some(event_type)) => Ok(Some(users.event_type(event_type))),
        _ if name == "$idx-all" => Ok(Some(users)),
        _ => {
            let message = format!("Index '{name}' not found.");
            Err(exception(Code::NotFound, "index-not-found", message, &[("index-name", name)]))
        }
    }
}

/// If each prefix reaches a hyphen, only those categories need reading.
fn categories(pattern: &Pattern) -> Selector {
    let categories = pattern.prefixes.iter().map(|prefix| category_of(prefix).map(str::to_owned));
    match categories.collect::<Option<Vec<_>>>() {
        Some(categories) if pattern.regex.is_empty() => Selector { categories, ..Selector::everything() },
        _ => Selector::everything(),
    }
}

fn test(pattern: Pattern, subject: fn(&Event) -> &str) -> Result<Option<Filter>, Status> {
    let Pattern { regex, prefixes } = pattern;
    if regex.len() > REGEX_BYTES || prefixes.len() > limits::SELECTOR_NAMES {
        return Err(Status::invalid_argument(format!(
            "a filter is limited to a regex of {REGEX_BYTES} bytes, or {} prefixes",
            limits::SELECTOR_NAMES
        )));
    }
    if regex.is_empty() {
        let is_filter = !prefixes.is_empty();
        let test = move |event: &Event| Ok(prefixes.iter().any(|prefix| subject(event).starts_with(prefix)));
        return Ok(is_filter.then(|| Box::new(test) as Filter));
    }

    let regex = RegexBuilder::new(&regex).backtrack_limit(BACKTRACKS).build();
    let regex = regex
        .map_err(|error| Status::invalid_argument(format!("the filter's regex is not valid: {error}")))?;
    let mut verdicts = HashMap::<String, bool>::new();
    Ok(Some(Box::new(move |event| {
        let name = subject(event);
        if let Some(verdict) = verdicts.get(name) {
            return Ok(*verdict);
        }
        let verdict = regex.is_match(name).map_err(|_| {
            format!("the filter's regex takes more than {BACKTRACKS} steps back on {name:?}; simplify it")
        })?;
        if verdicts.len() < REMEMBERED {
            verdicts.insert(name.to_owned(), verdict);
        }
        Ok(verdict)
    })))
}
