//! The server's log, on standard error.

use std::io;

use annals_node::{LogLevel, Settings};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{Layer, fmt, reload};

/// Returns what changes the level.
pub fn start(settings: &Settings) -> impl Fn(LogLevel) + use<> {
    let (filter, handle) = reload::Layer::new(targets(settings.log_level.unwrap_or_default()));
    // Nobody may be reading the log, and that is no reason to stop.
    let lines = fmt::layer().with_writer(io::stderr).with_target(false).log_internal_errors(false);
    let lines = if settings.log_json == Some(true) {
        lines.json().flatten_event(true).boxed()
    } else {
        lines.boxed()
    };
    tracing_subscriber::registry().with(filter).with(lines).init();
    move |level| handle.reload(targets(level)).expect("the subscriber lasts as long as the process")
}

/// Libraries get no more than warnings, since their details can hold what clients sent.
fn targets(level: LogLevel) -> Targets {
    let level = match level {
        LogLevel::Error => Level::ERROR,
        LogLevel::Warn => Level::WARN,
        LogLevel::Info => Level::INFO,
        LogLevel::Debug => Level::DEBUG,
    };
    Targets::new().with_default(level.min(Level::WARN)).with_target("annals", level)
}
