//! Times as people write them.

use std::time::Duration;

use jiff::{Span, SpanRelativeTo, Timestamp};

/// A day is 24 hours. The error says what would do.
pub fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    let span = if text == "0" { Ok(Span::new()) } else { text.parse() };
    let duration = span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
    duration
        .ok()
        .and_then(|duration| duration.try_into().ok())
        .ok_or("give a time such as 500ms, 30s, 5m or 90d")
}

pub(crate) fn after(now: Timestamp, wait: Duration) -> Timestamp {
    now.checked_add(wait).unwrap_or(Timestamp::MAX)
}
