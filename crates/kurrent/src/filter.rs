//! Filters on `$all`.

use annals_consumers::{Filter, Pattern, Subject};
use annals_store::Selector;
use tonic::Status;

use crate::errors;
use crate::proto::streams::{FilterOptions, filter_options};
use crate::wire::required;

const USUAL_WINDOW: u32 = 32;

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
        let (selector, test) = pattern(options.subject)?.compile().map_err(errors::failed)?;
        let checkpoint_every = Some(u64::from(window) * u64::from(options.checkpoint_multiplier.max(1)));
        Ok(Self { selector, test, checkpoint_every })
    }
}

pub fn pattern(subject: Option<filter_options::Subject>) -> Result<Pattern, Status> {
    let (on, pattern) = match required(subject, "filter expression")? {
        filter_options::Subject::EventType(pattern) => (Subject::Type, pattern),
        filter_options::Subject::Stream(pattern) => (Subject::Stream, pattern),
    };
    Ok(Pattern { on, regex: pattern.regex, prefixes: pattern.prefixes })
}
