//! What a model's file says, apart from its handlers.

use std::collections::BTreeMap;

use annals_script::{Sandbox, ScriptError, Selection};
use annals_store::{Selector, Timestamp};
use rquickjs::Object;
use serde::Deserialize;

const KEYS: [&str; 8] = ["from", "into", "schema", "search", "on", "views", "roles", "until"];

/// What a model's file says, apart from its handlers.
#[derive(Clone, Debug, Default)]
pub struct Outline {
    /// The events that it is about.
    pub from: Selector,
    /// Who may read it, besides admins.
    pub roles: Vec<String>,
    /// Its queries, by name.
    pub views: BTreeMap<String, String>,
    pub(crate) into: Destination,
    pub(crate) schema: Vec<String>,
    /// The searched columns, by table.
    pub(crate) search: BTreeMap<String, Vec<String>>,
    pub(crate) until: Option<Until>,
    /// What the index is asked for.
    pub(crate) selectors: Vec<Selector>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Destination {
    #[default]
    Sqlite,
    Graph,
    Connection(String),
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(untagged)]
pub(crate) enum Until {
    Position(u64),
    Time(Timestamp),
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Schema {
    One(String),
    Several(Vec<String>),
}

impl Outline {
    pub(crate) fn read<'js>(sandbox: &Sandbox<'js>, model: &Object<'js>) -> Result<Self, ScriptError> {
        sandbox.check_keys(model, &KEYS)?;
        let outline = Self {
            from: Selection::read(sandbox, model)?,
            roles: sandbox.setting(model, "roles", "a list of users and roles")?.unwrap_or_default(),
            views: sandbox
                .setting(model, "views", "an object with a query for each name")?
                .unwrap_or_default(),
            into: sandbox
                .setting(model, "into", r#""sqlite", "graph" or { connection: "NAME" }"#)?
                .unwrap_or_default(),
            schema: match sandbox.setting(model, "schema", "a string, or a list of them")? {
                Some(Schema::One(text)) => vec![text],
                Some(Schema::Several(texts)) => texts,
                None => Vec::new(),
            },
            search: sandbox
                .setting(model, "search", "an object with a list of columns for each table")?
                .unwrap_or_default(),
            until: sandbox.setting(
                model,
                "until",
                "a position, or a time such as \"2027-01-02T10:00:00Z\"",
            )?,
            selectors: Vec::new(),
        };
        if let Some((table, _)) = outline.search.iter().find(|(_, columns)| columns.is_empty()) {
            return Err(sandbox.refuse(format!("`search` has no columns for {table}; name at least one")));
        }
        if outline.into == Destination::Graph && !outline.search.is_empty() {
            return Err(sandbox.refuse("`search` is for tables; on a graph, write a view with CONTAINS"));
        }
        let words: Vec<_> =
            outline.schema.iter().flat_map(|text| text.split_whitespace()).map(str::to_lowercase).collect();
        if words.windows(2).any(|two| two[0] == "initially" && two[1].starts_with("deferred")) {
            return Err(sandbox.refuse("a deferred constraint would hold or fail by how events happen to be batched; remove INITIALLY DEFERRED"));
        }
        Ok(outline)
    }
}
