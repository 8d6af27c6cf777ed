//! What the scripts that are measured compute for each order, worked out without them, and their peers in Node.

use std::collections::HashMap;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::data::{Log, Sample};

/// Each contender in Node, and how it reads.
pub const IN_NODE: [(&str, &str); 3] = [
    ("Node subscribed to $ce-", "category"),
    ("Node subscribed to $all", "all"),
    ("Node reading $all", "read"),
];

#[derive(Debug, Default, Deserialize, PartialEq)]
pub struct Totals {
    events: u64,
    cents: u64,
    last: String,
}

#[derive(Deserialize)]
pub struct Order {
    pub customer: String,
    items: Vec<Item>,
}

#[derive(Deserialize)]
struct Item {
    quantity: u64,
    price: f64,
}

impl Order {
    pub fn of(sample: Sample) -> Self {
        serde_json::from_str(sample.data()).expect("every sample is an order")
    }
}

impl Totals {
    pub fn add(&mut self, event_type: &str, order: Order) {
        self.events += 1;
        self.cents +=
            order.items.iter().map(|item| (item.price * 100.0).round() as u64 * item.quantity).sum::<u64>();
        event_type.clone_into(&mut self.last);
    }
}

/// By stream.
pub fn expected(log: Log) -> HashMap<String, Totals> {
    let mut all = HashMap::<String, Totals>::new();
    for event in (0..log.events()).map(|n| log.event(n)) {
        all.entry(event.stream).or_default().add(event.sample.event_type(), Order::of(event.sample));
    }
    all
}

/// Runs `script` through one of `peers/`, in a new folder under `folder`. Returns its time and its lines.
pub fn in_node<T: DeserializeOwned>(
    contender: &str,
    (peer, script): (&str, &str),
    port: u16,
    log: Log,
    folder: &Path,
) -> Result<(f64, Vec<T>)> {
    let (_, source) = IN_NODE.iter().find(|(name, _)| *name == contender).context("it is not in Node")?;
    let (peer, folder) = (format!("{}/{peer}", crate::servers::PEERS), tempfile::tempdir_in(folder)?);
    let arguments = [&peer, &port.to_string(), script, &log.events().to_string(), source];
    crate::peer::run(Command::new("node").current_dir(&folder).args(arguments))
}
