//! The `annals` binary, as its users meet it: a real server, over its ports and its command line.

mod commands;
#[cfg(target_os = "linux")]
mod crashes;
mod http_appends;
mod http_reads;
mod import;
mod rust_client;
mod server;
mod serving;
mod subscriptions;
