//! The `annals` binary, as its users meet it: a real server, over its ports and its command line.

mod access_rules;
mod access_table;
mod apply;
mod commands;
#[cfg(target_os = "linux")]
mod conformance;
#[cfg(target_os = "linux")]
mod crashes;
mod formats;
#[cfg(target_os = "linux")]
mod groups;
mod grpc;
mod http_appends;
mod http_reads;
mod import;
mod keep_alive;
mod logins;
mod models;
mod operations;
#[cfg(target_os = "linux")]
mod projection_faults;
mod projections;
mod rust_client;
mod server;
#[cfg(target_os = "linux")]
mod services;
mod serving;
mod subscriptions;
