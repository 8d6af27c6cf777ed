//! Turns a row into an event, as one line of an import request.

use std::collections::HashSet;
use std::hash::Hasher;
use std::io::Write;

use annals_store::limits;
use annals_tables::{BadRow, Cell, ColumnId, Row, Table};
use anyhow::{Result, bail};
use siphasher::sip128::{Hasher128, SipHasher13};

use super::scope::Ids;
use super::template::Template;

/// A line whose id is not settled yet starts with this.
const PLACEHOLDER: &str = r#"{"id":"ffffffff-ffff-ffff-ffff-ffffffffffff","#;
const ID_AT: usize = r#"{"id":""#.len();

#[derive(clap::Args)]
pub struct Templates {
    /// Each row's stream [default: {stream}]
    #[arg(long, value_name = "TEMPLATE")]
    stream: Option<Template>,
    /// Each row's event type [default: {type}]
    #[arg(long = "type", value_name = "TEMPLATE")]
    event_type: Option<Template>,
    /// When each row happened: one column, or a date and a time of day [default: when it is imported]
    #[arg(long, value_name = "TEMPLATE")]
    time: Option<Template>,
    /// Each row's correlation id; none where its column is empty
    #[arg(long, value_name = "TEMPLATE")]
    correlation: Option<Template>,
    /// Each row's causation id; none where its column is empty
    #[arg(long, value_name = "TEMPLATE")]
    causation: Option<Template>,
    /// A tag for each row; none where its column is empty; may be repeated
    #[arg(long = "tag", value_name = "TEMPLATE")]
    tags: Vec<Template>,
}

impl Templates {
    fn all(&self) -> impl Iterator<Item = &Template> {
        [&self.stream, &self.event_type, &self.time, &self.correlation, &self.causation]
            .into_iter()
            .flatten()
            .chain(&self.tags)
    }

    pub fn columns(&self) -> Vec<String> {
        self.all().flat_map(Template::columns).cloned().collect()
    }

    /// The templates of the stream and the type, which tell apart two imports of one file.
    pub fn names(&self) -> String {
        [&self.stream, &self.event_type]
            .map(|template| template.as_ref().map(Template::to_string).unwrap_or_default())
            .join(" ")
    }

    pub fn time_columns(&self) -> Vec<String> {
        self.time.iter().flat_map(Template::columns).cloned().collect()
    }
}

pub struct Mapping<'a> {
    table: &'a Table,
    /// `None` for a file whose rows are events already.
    templates: Option<Bound>,
    tombstoned: &'a HashSet<String>,
    line: Vec<u8>,
}

struct Bound {
    stream: Template<ColumnId>,
    event_type: Template<ColumnId>,
    time: Option<Template<ColumnId>>,
    optional: Vec<(&'static str, Template<ColumnId>)>,
    tags: Vec<Template<ColumnId>>,
}

/// A row as an event.
pub struct Mapped<'a> {
    pub row_line: u64,
    /// A hash of all that the event says, or of its stream and id if it came with one.
    pub content: u128,
    json: &'a mut [u8],
    has_own_id: bool,
}

impl Mapped<'_> {
    /// Adds the line to send. `repeat` is how many rows with the same `content` came before it.
    pub fn write(self, ids: &Ids, repeat: u64, out: &mut Vec<u8>) {
        if !self.has_own_id {
            ids.of(self.content, repeat).hyphenated().encode_lower(&mut self.json[ID_AT..]);
        }
        out.extend_from_slice(self.json);
        if self.has_own_id && repeat > 0 {
            out.pop();
            out.extend_from_slice(br#","repeats_id":true}"#);
        }
        out.push(b'\n');
    }
}

impl<'a> Mapping<'a> {
    pub fn new(table: &'a Table, templates: &Templates, tombstoned: &'a HashSet<String>) -> Result<Self> {
        let has = |name: &str| table.columns().iter().any(|column| column == name);
        let is_export = has("stream") && has("type") && (has("data") || has("data_base64"));
        if table.columns().is_empty() || (is_export && templates.all().next().is_none()) {
            if table.header_line().is_some() {
                bail!(
                    "only a JSON export can be imported as it is; export to .jsonl, or give --stream and --type"
                );
            }
            return Ok(Self { table, templates: None, tombstoned, line: Vec::new() });
        }

        let required = |template: &Option<Template>, name: &str| match (template, table.column(name)) {
            (Some(template), _) => Ok(template.bind(table)?),
            (None, Ok(column)) => Ok(Template::of_column(column)),
            (None, Err(_)) => {
                let columns = table.columns();
                let shown = &columns[..columns.len().min(30)];
                bail!(
                    "give each row's {name} with --{name}, as in --{name} '{{COLUMN}}'; the columns are {shown:?}"
                )
            }
        };
        let (stream, event_type) =
            (required(&templates.stream, "stream")?, required(&templates.event_type, "type")?);
        let optional = [("correlation", &templates.correlation), ("causation", &templates.causation)];
        let optional = optional
            .into_iter()
            .filter_map(|(key, template)| Some(template.as_ref()?.bind(table).map(|bound| (key, bound))));
        let bound = Bound {
            stream,
            event_type,
            time: templates.time.as_ref().map(|time| time.bind(table)).transpose()?,
            optional: optional.collect::<Result<_, _>>()?,
            tags: templates.tags.iter().map(|tag| tag.bind(table)).collect::<Result<_, _>>()?,
        };
        Ok(Self { table, templates: Some(bound), tombstoned, line: Vec::new() })
    }

    /// Whether a row says when it happened, which tells it from an equal row of another day.
    pub fn rows_have_times(&self) -> bool {
        match &self.templates {
            Some(bound) => bound.time.is_some(),
            None => self.table.columns().iter().any(|column| column == "time"),
        }
    }

    /// Maps a row, and refuses it if the server would.
    pub fn checked(&mut self, row: &Row) -> Result<Mapped<'_>, BadRow> {
        let tombstoned = self.tombstoned;
        let mapped = self.map(row)?;
        let json = str::from_utf8(mapped.json).expect("it was written from text");
        match annals_http::check_import_line(json) {
            Ok(stream) if tombstoned.contains(&stream) => {
                Err(row.reject(None, format!("stream {stream} is deleted for good")))
            }
            Ok(_) => Ok(mapped),
            // A place in our own JSON means nothing to the user.
            Err(problem) => {
                Err(row.reject(None, problem.detail.split(" at line 1 column").next().unwrap_or_default()))
            }
        }
    }

    pub fn map(&mut self, row: &Row) -> Result<Mapped<'_>, BadRow> {
        let line = &mut self.line;
        line.clear();
        line.extend_from_slice(PLACEHOLDER.as_bytes());
        let mut has_own_id = false;
        let content = match &self.templates {
            Some(bound) => {
                bound.write_envelope(self.table, row, line)?;
                let content = content(&line[PLACEHOLDER.len()..], row, bound.time.as_ref(), self.table);
                line.extend_from_slice(br#""data":"#);
                row.write_json(line);
                line.push(b'}');
                content
            }
            None => {
                let text = |key| {
                    row.cells().find_map(|(name, cell)| match cell {
                        Cell::Text(text) if name == key => Some(text),
                        _ => None,
                    })
                };
                has_own_id = row.cells().any(|(name, _)| name == "id");
                if has_own_id {
                    line.clear();
                    row.write_json(line);
                    let [stream, id] = ["stream", "id"].map(|key| text(key).unwrap_or_default());
                    SipHasher13::new().hash([id, stream].concat().as_bytes()).as_u128()
                } else {
                    row.write_json(line);
                    line.remove(PLACEHOLDER.len());
                    SipHasher13::new().hash(line).as_u128()
                }
            }
        };
        Ok(Mapped { row_line: row.line(), content, json: line, has_own_id })
    }
}

impl Bound {
    /// Writes each key but `data`, with a comma after it.
    fn write_envelope(&self, table: &Table, row: &Row, out: &mut Vec<u8>) -> Result<(), BadRow> {
        for (key, template) in [("stream", &self.stream), ("type", &self.event_type)] {
            let name = template.fill_required(row, key)?;
            let reject = |reason: String| Err(row.reject(template.columns().next().copied(), reason));
            if name.len() > limits::NAME_BYTES {
                return reject(format!(
                    "the {key} would be longer than the limit of {} bytes",
                    limits::NAME_BYTES
                ));
            }
            // A cell must not be able to write stream metadata or a link.
            if name.starts_with('$') && template.columns().next().is_some() {
                return reject(format!(
                    "the {key} would be {name:?}, and names that start with $ are the system's"
                ));
            }
            write_key(key, &name, out);
        }
        if let Some(template) = &self.time {
            let time =
                table.time_of(row, &template.fill_required(row, "time")?, template.columns().copied())?;
            write!(out, r#""time":"{time}","#).expect("a vector takes every write");
        }
        for (key, template) in &self.optional {
            if let Ok(id) = template.fill(row) {
                write_key(key, &id, out);
            }
        }
        let tags: Vec<_> = self.tags.iter().filter_map(|tag| tag.fill(row).ok()).collect();
        if !tags.is_empty() {
            write_key("tags", &tags, out);
        }
        Ok(())
    }
}

fn write_key(key: &str, value: &impl serde::Serialize, out: &mut Vec<u8>) {
    out.extend([b"\"", key.as_bytes(), b"\":"].into_iter().flatten());
    serde_json::to_writer(&mut *out, value).expect("a vector takes every write");
    out.push(b',');
}

/// The same for a row that was saved again with its columns in another order, other case in their names, or
/// its time and numbers spelt another way. Event ids come from this, so it must never change.
fn content(envelope: &[u8], row: &Row, time: Option<&Template<ColumnId>>, table: &Table) -> u128 {
    let mut sum = SipHasher13::new().hash(envelope).as_u128();
    row.each_plain_value(|column, value| {
        if time.is_none_or(|time| time.columns().all(|of_time| *of_time != column)) {
            let mut hasher = SipHasher13::new();
            table.columns()[column.index()]
                .bytes()
                .for_each(|byte| hasher.write_u8(byte.to_ascii_lowercase()));
            hasher.write_u8(0xff);
            hasher.write(value.as_bytes());
            sum = sum.wrapping_add(hasher.finish128().as_u128());
        }
    });
    sum
}
