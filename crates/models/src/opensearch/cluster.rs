//! One version's indexes in a cluster, and the aliases that give them the model's public names.

use std::collections::BTreeMap;
use std::time::Duration;

use annals_connections::Http;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Map, Value, json};

use crate::site::Names;
use crate::sqlite::changes::Table;
use crate::sqlite::values::Declared;
use crate::target::TargetError;

/// The field with a row's folded text.
pub(super) const TEXT: &str = "annals_text";
pub(super) const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub(super) struct Cluster {
    pub http: Http,
    pub names: Names,
}

impl Cluster {
    pub fn index(&self, table: &str) -> String {
        format!("{}-{}", self.names.own(), table.to_lowercase())
    }

    /// What is written to. Unlike an index, an alias that has gone is not made again, empty, by the next write.
    pub fn inlet(&self, table: &str) -> String {
        format!("{}.in", self.index(table))
    }

    pub fn call<T: DeserializeOwned>(
        &self,
        method: &str,
        path: &str,
        body: Option<&Value>,
        patience: Duration,
    ) -> Result<T, TargetError> {
        let body = body.map(Value::to_string).unwrap_or_default();
        self.send(method, path, ("application/json", body.as_bytes()), patience)
    }

    pub fn send<T: DeserializeOwned>(
        &self,
        method: &str,
        path: &str,
        body: (&str, &[u8]),
        patience: Duration,
    ) -> Result<T, TargetError> {
        let unavailable =
            |cause: &dyn std::fmt::Display| TargetError::Unavailable(format!("OpenSearch: {cause}"));
        let answer = self.http.send(method, path, body, patience).map_err(|error| unavailable(&error))?;
        if answer.status == 200 {
            return serde_json::from_slice(&answer.body).map_err(|error| unavailable(&error));
        }
        let told: Value = serde_json::from_slice(&answer.body).unwrap_or_default();
        Err(refusal(answer.status, &told["error"]))
    }

    /// The indexes whose names match, each with its aliases.
    fn listed(&self, pattern: &str) -> Result<BTreeMap<String, Value>, TargetError> {
        self.call("GET", &format!("/{pattern}/_alias?ignore_unavailable=true"), None, PATIENCE)
    }

    pub fn has(&self, table: &str) -> Result<bool, TargetError> {
        Ok(!self.listed(&self.index(table))?.is_empty())
    }

    pub fn create(&self, table: &Table) -> Result<(), TargetError> {
        let mut fields: Map<_, _> =
            table.columns.iter().map(|(name, declared)| (name.clone(), mapping(declared))).collect();
        let by = |analyzer| json!({"type": "text", "analyzer": analyzer});
        let mut text = by("annals_words");
        text["fields"] = json!({"letters": by("annals_letters"), "trigrams": by("annals_trigrams")});
        fields.insert(TEXT.to_owned(), text);
        let grams = |size| json!({"type": "ngram", "min_gram": size, "max_gram": size});
        let tokenizers = json!({
            "annals_words": {"type": "pattern", "pattern": r"[^\p{L}\p{N}\p{M}]+"}, "annals_letters": grams(1), "annals_trigrams": grams(3),
        });
        let analyzers: Value = ["annals_words", "annals_letters", "annals_trigrams"]
            .map(|name| (name, json!({"tokenizer": name})))
            .into_iter()
            .collect();
        let body = json!({
            "aliases": {self.inlet(&table.name): {}},
            "settings": {"max_result_window": super::MOST_HITS + 1, "analysis": {"tokenizer": tokenizers, "analyzer": analyzers}},
            "mappings": {"date_detection": false, "properties": fields},
        });
        self.call("PUT", &format!("/{}", self.index(&table.name)), Some(&body), PATIENCE).map(|IgnoredAny| ())
    }

    pub fn publish(&self, tables: &[String], rehearsal: bool) -> Result<(), TargetError> {
        let mut actions = Vec::new();
        for table in tables {
            let alias = format!("{}-{}", self.names.public, table.to_lowercase());
            if let Some(other) =
                self.listed(&alias)?.keys().find(|index| !index.starts_with(&self.names.family))
            {
                return Err(TargetError::Refused(format!(
                    "{alias} already names the index {other}, which this server did not make; rename the model or the table"
                )));
            }
            actions.push(json!({"add": {"index": self.index(table), "alias": alias}}));
        }
        let versions = self.listed(&format!("{}*", self.names.family))?.into_keys();
        actions.extend(
            versions
                .filter(|index| self.names.is_earlier(index))
                .map(|index| json!({"remove_index": {"index": index}})),
        );
        if rehearsal { Ok(()) } else { self.change(actions) }
    }

    pub fn drop_own(&self) -> Result<(), TargetError> {
        let own = self.listed(&self.index("*"))?.into_keys();
        self.change(own.map(|index| json!({"remove_index": {"index": index}})).collect())
    }

    /// All at once.
    fn change(&self, actions: Vec<Value>) -> Result<(), TargetError> {
        if actions.is_empty() {
            return Ok(());
        }
        self.call("POST", "/_aliases", Some(&json!({"actions": actions})), PATIENCE).map(|IgnoredAny| ())
    }
}

/// Only a bad request is the model's fault. A missing index is made again, and a login can be mended.
pub(super) fn refusal(status: u16, error: &Value) -> TargetError {
    let reasons = [&error["reason"], &error["caused_by"]["reason"], error].map(Value::as_str);
    let cause = format!(
        "OpenSearch answered {status}: {}",
        reasons.into_iter().flatten().collect::<Vec<_>>().join("; ")
    );
    if status == 400 { TargetError::Refused(cause) } else { TargetError::Unavailable(cause) }
}

/// SQLite takes any value in any column. One that does not fit is then kept in the document, and not indexed.
fn mapping(declared: &str) -> Value {
    let has = |part| declared.to_lowercase().contains(part);
    let lenient = |kind| json!({"type": kind, "ignore_malformed": true});
    match Declared::of(declared) {
        // A cluster refuses a value of another shape than the first that it saw.
        Declared::Json => json!({"type": "object", "enabled": false}),
        Declared::Boolean => json!({"type": "boolean"}),
        _ if has("int") => lenient("long"),
        _ if ["real", "floa", "doub", "numeric", "decimal"].into_iter().any(has) => lenient("double"),
        _ if has("date") || has("timestamp") => lenient("date"),
        _ => json!({"type": "text", "fields": {"keyword": {"type": "keyword", "ignore_above": 256}}}),
    }
}
