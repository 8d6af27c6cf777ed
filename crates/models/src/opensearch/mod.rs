//! Models in OpenSearch or Elasticsearch, which have no transactions.
//!
//! So handlers write SQLite tables, which commit with the mark, and each table is mirrored into an index with a document
//! for each row. A commit returns once its rows can be found there. What a crash leaves unsent is still noted, and is
//! sent on opening. A document's version is its commit's position, so nothing that comes late or twice can undo a change.

mod cluster;
mod mirror;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Instant;

use annals_connections::Http;
use annals_consumers::Mark;
use cluster::{Cluster, TEXT};
use mirror::Mirror;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::param::Param;
use crate::rows::Rows;
use crate::search::{Hit, Search, WORTH};
use crate::site::Names;
use crate::sqlite::Sqlite;
use crate::statement::{Dialect, Statement};
use crate::target::{Target, TargetError, Writer};

/// How deep an index lets a search go, unless it is told otherwise.
const MOST_HITS: usize = 10_000;

pub(crate) struct OpenSearch {
    local: Sqlite,
    cluster: Cluster,
    search: BTreeMap<String, Vec<String>>,
    /// Known once it has been opened.
    tables: Mutex<Vec<String>>,
}

impl OpenSearch {
    pub fn new(http: Http, names: Names, path: PathBuf, outline: &crate::Outline) -> Self {
        let (local, search) = (Sqlite::new(path, outline, true), outline.search.clone());
        Self { local, cluster: Cluster { http, names }, search, tables: Mutex::default() }
    }
}

impl Target for OpenSearch {
    fn dialect(&self) -> Dialect {
        Dialect::Sqlite
    }

    fn try_out(&self, views: &[(&str, Statement)]) -> Result<(), TargetError> {
        self.local.try_out(views)
    }

    fn open(&self, is_sound: &dyn Fn(Mark) -> bool) -> Result<(Box<dyn Writer>, Option<Mark>), TargetError> {
        let (local, mark) = self.local.open_writer(is_sound)?;
        let mirror = Mirror::open(local, self.cluster.clone(), &self.search, mark)?;
        *self.tables.lock() = mirror.tables();
        Ok((Box::new(mirror), mark))
    }

    fn publish(&self, rehearsal: bool) -> Result<(), TargetError> {
        self.cluster.publish(&self.tables.lock(), rehearsal)
    }

    fn query(
        &self,
        statement: &Statement,
        params: &[Param],
        deadline: Instant,
        rows: &mut Rows,
    ) -> Result<(), TargetError> {
        self.local.query(statement, params, deadline, rows)
    }

    fn is_at_hand(&self) -> bool {
        self.local.is_at_hand()
    }

    fn search(
        &self,
        table: &str,
        search: &Search,
        most: usize,
        deadline: Instant,
    ) -> Result<Vec<Hit>, TargetError> {
        #[derive(Deserialize)]
        struct Answer {
            timed_out: bool,
            hits: Hits,
        }
        #[derive(Deserialize)]
        struct Hits {
            hits: Vec<Found>,
        }
        #[derive(Deserialize)]
        struct Found {
            #[serde(rename = "_score")]
            score: f64,
            #[serde(rename = "_source")]
            row: Box<RawValue>,
        }

        let patience = deadline.saturating_duration_since(Instant::now());
        let terms: Vec<_> = search.terms.iter().map(|term| clause(term, search.whole_words)).collect();
        let body = json!({
            "size": most.min(MOST_HITS + 1), "track_total_hits": false, "timeout": format!("{}ms", patience.as_millis().max(1)),
            "_source": {"excludes": [TEXT]}, "query": {"bool": {"must": terms}},
        });
        let path = format!("/{}/_search?allow_partial_search_results=false", self.cluster.index(table));
        let answer: Answer = self.cluster.call("POST", &path, Some(&body), patience)?;
        let hits =
            answer.hits.hits.into_iter().map(|found| Hit { score: found.score, row: found.row.get().into() });
        if answer.timed_out { Err(TargetError::TimedOut) } else { Ok(hits.collect()) }
    }

    fn destroy(&self, remote_too: bool) -> Result<(), TargetError> {
        self.local.destroy(remote_too)?;
        if remote_too { self.cluster.drop_own() } else { Ok(()) }
    }
}

/// A substring is a phrase of its trigrams, or of its characters if it is shorter. The cluster's own score, which favours
/// short texts, only orders rows of equal worth.
fn clause(term: &str, whole_words: bool) -> Value {
    let parts = format!("{TEXT}.{}", if term.chars().count() < 3 { "letters" } else { "trigrams" });
    let part = json!({"match_phrase": {parts: {"query": term, "boost": 0.001}}});
    let (word, start) = (json!({"match_phrase": {TEXT: term}}), json!({"match_phrase_prefix": {TEXT: term}}));
    let worth = |filter: &Value, worth: f64| json!({"constant_score": {"filter": filter, "boost": worth}});
    let best = json!({"dis_max": {"queries": [worth(&word, WORTH[1]), worth(&start, WORTH[2]), worth(&part, WORTH[3])]}});
    let filter: Vec<_> = whole_words.then_some(&word).into_iter().collect();
    json!({"bool": {"must": [part, best], "filter": filter}})
}
