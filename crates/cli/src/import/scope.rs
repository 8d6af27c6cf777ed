//! Decides whether a row that equals one from an earlier import is the same event. Rows of one scope are.
//!
//! Rows with times all share a scope: the same thing at the same time is the same event, in whatever file.
//! Without times, Monday's "deposit 10" and Tuesday's are two events, so each file is a scope of its own, and
//! the log remembers it under the file's content and under its name. When that name comes back with other
//! content, a sample of the old rows decides:
//!
//! | The sampled rows | The file is | Its scope |
//! |---|---|---|
//! | are all on their old lines | corrected or grown | the old one |
//! | are all gone | new | its own |
//! | otherwise | unclear | the user is asked |

use std::collections::BTreeMap;
use std::hash::Hasher;
use std::path::Path;

use annals_http::JSON_LINES;
use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};
use serde_json::json;
use siphasher::sip128::{Hasher128, SipHasher13};
use uuid::Uuid;

use super::mapping::{Mapped, Templates};
use crate::client::{self, Client, Refusal};

const SAMPLE: usize = 32;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Overlap {
    /// It is the same event: leave it out
    Skip,
    /// It is another event: append it
    Add,
}

/// What the log remembers of a file.
#[derive(PartialEq, Serialize, Deserialize)]
struct Remembered {
    scope: Uuid,
    /// The smallest of the rows' hashes, each with the line that first had it.
    sample: BTreeMap<u64, u64>,
}

pub struct Scope {
    file: String,
    overlap: Option<Overlap>,
    /// The stream that remembers this name, and what it says. `None` if the scope is the shared one.
    by_name: Option<(String, Option<Remembered>)>,
    content: SipHasher13,
    sample: BTreeMap<u64, u64>,
    /// How many rows equal one of the old sample, and how many of those are on its line.
    recurring: usize,
    in_place: usize,
}

impl Scope {
    pub fn begin(
        client: &Client,
        file: &Path,
        templates: &Templates,
        rows_have_times: bool,
        overlap: Option<Overlap>,
    ) -> Result<Self> {
        let file = file.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let mut by_name = None;
        if !rows_have_times || overlap == Some(Overlap::Add) {
            let stream = memory_stream(
                SipHasher13::new().hash(format!("{file} {}", templates.names()).as_bytes()).as_u128(),
            );
            let earlier = recall(client, &stream)?;
            by_name = Some((stream, earlier));
        }
        Ok(Self {
            file,
            overlap,
            by_name,
            content: SipHasher13::new(),
            sample: BTreeMap::new(),
            recurring: 0,
            in_place: 0,
        })
    }

    pub fn see(&mut self, event: &Mapped<'_>) {
        let Some((_, earlier)) = &self.by_name else { return };
        self.content.write(&event.content.to_le_bytes());
        let hash = event.content as u64;
        if let Some(line) = earlier.as_ref().and_then(|earlier| earlier.sample.get(&hash)) {
            self.recurring += 1;
            self.in_place += usize::from(*line == event.row_line);
        }
        if self.sample.len() < SAMPLE
            || self.sample.last_key_value().is_some_and(|(largest, _)| hash < *largest)
        {
            self.sample.entry(hash).or_insert(event.row_line);
            if self.sample.len() > SAMPLE {
                self.sample.pop_last();
            }
        }
    }

    /// Settles the scope once all rows are seen, and has the log remember it before any row is sent.
    pub fn settle(self, client: &Client) -> Result<Ids> {
        let Some((name_stream, earlier)) = self.by_name.filter(|_| !self.sample.is_empty()) else {
            return Ok(Ids(Uuid::nil()));
        };
        let own = self.content.finish128().as_u128();
        let same_content = recall(client, &memory_stream(own))?;
        let scope = match (earlier, self.overlap) {
            (Some(earlier), _) if same_content.as_ref() == Some(&earlier) => return Ok(Ids(earlier.scope)),
            _ if let Some(same) = same_content => same.scope,
            (Some(earlier), Some(Overlap::Skip)) => earlier.scope,
            (None, Some(Overlap::Skip)) => bail!(
                "rows with no --time can be matched only against an earlier import of the same file name, \
                 and {} has had none; leave out --overlap, or give --time",
                self.file
            ),
            (Some(earlier), None) if self.in_place == earlier.sample.len() => earlier.scope,
            (Some(_), None) if self.recurring > 0 => bail!(
                "an earlier {} had some of the same rows, and with no --time nothing shows whether they are the \
                 same events; give --overlap skip to append only the other rows, or --overlap add to append all",
                self.file
            ),
            _ => Uuid::from_u128(own),
        };
        let data = Remembered { scope, sample: self.sample };
        let events = [memory_stream(own), name_stream]
            .map(|stream| json!({"stream": stream, "type": "$import", "data": data}));
        client.post("/v1/events", "application/json", json!({ "events": events }).to_string().as_bytes())?;
        Ok(Ids(scope))
    }
}

/// Makes the event ids of one scope.
pub struct Ids(Uuid);

impl Ids {
    /// `repeat` is how many equal rows came before this one in its file.
    pub fn of(&self, content: u128, repeat: u64) -> Uuid {
        let mut hasher = SipHasher13::new_with_key(self.0.as_bytes());
        hasher.write(&content.to_le_bytes());
        hasher.write(&repeat.to_le_bytes());
        uuid::Builder::from_custom_bytes(hasher.finish128().as_bytes()).into_uuid()
    }
}

fn memory_stream(hash: u128) -> String {
    format!("$import-{hash:032x}")
}

fn recall(client: &Client, stream: &str) -> Result<Option<Remembered>> {
    #[derive(Deserialize)]
    struct Event {
        data: Remembered,
    }

    match client.get(&format!("{}?direction=backwards&limit=1", client::stream_path(stream)), JSON_LINES) {
        Ok(mut lines) => lines.next()?.map(|line| Ok(serde_json::from_str::<Event>(line)?.data)).transpose(),
        Err(error) if error.downcast_ref().is_some_and(|refusal: &Refusal| refusal.status == 404) => Ok(None),
        Err(error) => Err(error),
    }
}
