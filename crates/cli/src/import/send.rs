//! Sends the checked rows in order, one request at a time, while the next request is being made.

use std::mem;
use std::sync::mpsc::{self, Receiver};
use std::thread;

use annals_http::JSON_LINES;
use annals_tables::{BadRow, Table};
use anyhow::{Context, Result, anyhow, bail};
use serde::Deserialize;

use super::mapping::Mapping;
use super::rejects::Rejects;
use super::repeats::Counted;
use super::scope::Ids;
use crate::client::Client;
use crate::output;

const BATCH_BYTES: usize = 1 << 20;

#[derive(Default, Deserialize)]
pub struct Sent {
    pub appended: u64,
    pub known: u64,
    pub hidden: u64,
    refused: Vec<Refused>,
}

#[derive(Deserialize)]
struct Refused {
    index: usize,
    reason: String,
}

#[derive(Default)]
struct Batch {
    body: Vec<u8>,
    /// Each event's line in the file.
    lines: Vec<u64>,
}

pub fn all(
    client: &Client,
    table: &Table,
    mut mapping: Mapping<'_>,
    ids: Ids,
    mut repeats: Counted,
    rejects: &mut Rejects,
) -> Result<Sent> {
    let progress = output::progress("Importing", table.len());
    // With no bad rows, none can fail the check now, so it is not repeated.
    let check_again = rejects.any();
    let (sender, batches) = mpsc::sync_channel(1);
    thread::scope(|threads| {
        let posting = threads.spawn(|| post(client, batches, rejects));
        let hand_over = |batch: Batch| sender.send(batch).map_err(|_| anyhow!("the sending has stopped"));
        let mut batch = Batch::default();
        let made = table.each_row(|row| {
            progress.inc(1);
            let Ok(event) =
                row.and_then(|row| if check_again { mapping.checked(row) } else { mapping.map(row) })
            else {
                return Ok(());
            };
            batch.lines.push(event.row_line);
            event.write(&ids, repeats.next().context("cannot read a temporary file")?, &mut batch.body);
            if batch.body.len() >= BATCH_BYTES { hand_over(mem::take(&mut batch)) } else { Ok(()) }
        });
        let made = made.and_then(|()| hand_over(batch));
        drop(sender);
        let sent = posting.join().expect("posting does not panic");
        sent.and_then(|sent| made.map(|()| sent))
            .context("the import stopped partway; run it again to carry on, which adds no duplicates")
    })
}

fn post(client: &Client, batches: Receiver<Batch>, rejects: &mut Rejects) -> Result<Sent> {
    let mut total = Sent::default();
    for batch in batches.into_iter().filter(|batch| !batch.lines.is_empty()) {
        let sent: Sent = serde_json::from_str(&client.post("/v1/import", JSON_LINES, &batch.body)?)?;
        total.appended += sent.appended;
        total.known += sent.known;
        total.hidden += sent.hidden;
        if sent.refused.is_empty() {
            continue;
        }
        let events: Vec<_> = batch.body.split(|byte| *byte == b'\n').collect();
        for Refused { index, reason } in sent.refused {
            let input = String::from_utf8_lossy(events[index]).into_owned();
            let bad = BadRow { line: batch.lines[index], column: None, reason, input };
            if !rejects.is_collecting() {
                bail!("{bad}, or give --errors FILE to set such rows aside");
            }
            rejects.add(bad)?;
        }
    }
    Ok(total)
}
