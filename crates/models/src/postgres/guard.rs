//! Keeps users' SQL to the model's own schema, whatever the connection's role may do.
//!
//! The search path has only that schema and the catalogue. So a statement gets out only by naming another schema, or
//! through the catalogue's tables and the functions that read files, change settings or run text as SQL.

use crate::statement::Statement;
use crate::target::READ_ONLY;

const BARRED_STARTS: [&str; 8] = [
    "pg_",
    "lo_",
    "_annals",
    "query_to_xml",
    "cursor_to_xml",
    "table_to_xml",
    "schema_to_xml",
    "database_to_xml",
];
/// The last three take the name of a sequence in any schema, as a string.
const BARRED: [&str; 9] = [
    "set_config",
    "current_setting",
    "ts_stat",
    "ts_rewrite",
    "loread",
    "lowrite",
    "nextval",
    "setval",
    "currval",
];

/// What a statement is for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Use {
    Schema,
    /// A handler's `db.run`.
    Change,
    /// A handler's `db.get` or `db.all`.
    Rows,
    Query,
}

/// What may be a schema and a name in it, as two JSON lists. It may as well be a table and its column.
pub(super) fn qualified(statement: &Statement) -> [String; 2] {
    let pairs = statement.words.windows(3).filter(|three| three[1] == ".");
    [0, 2].map(|part| pairs.clone().map(|three| &*three[part]).collect::<serde_json::Value>().to_string())
}

/// `foreign` are those of its qualified names that another schema has. The error says what is not allowed.
pub(super) fn check(statement: &Statement, usage: Use, foreign: &[String]) -> Result<(), String> {
    let words: Vec<&str> =
        statement.words.iter().map(String::as_str).skip_while(|word| *word == "(").collect();
    let has_kind = match (usage, &words[..]) {
        // An unlogged table would be emptied by a crash, and its checkpoint not.
        (
            Use::Schema,
            ["create", "table" | "index" | "unique" | "view" | "type" | "domain", ..] | ["insert", ..],
        ) => true,
        (Use::Schema, ["alter", "table", rest @ ..]) => {
            rest.contains(&"add") && !rest.windows(2).any(|two| matches!(two, ["set", "schema" | "unlogged"]))
        }
        (Use::Change | Use::Rows, ["insert" | "update" | "delete" | "merge" | "truncate", ..]) => true,
        (Use::Change | Use::Rows | Use::Query, ["select" | "with" | "values" | "table", ..]) => true,
        _ => false,
    };
    if !has_kind {
        return Err(match usage {
            Use::Schema => {
                "a schema can create tables, indexes, views, types and domains, add to tables and insert rows"
            }
            Use::Query => READ_ONLY,
            Use::Change | Use::Rows => "a handler can select, insert, update, delete, merge and truncate",
        }
        .to_owned());
    }
    if words.windows(2).any(|two| two == ["operator", "("]) {
        return Err("OPERATOR(...) is not allowed; write the operator itself".to_owned());
    }
    let is_barred =
        |word: &&str| BARRED.contains(word) || BARRED_STARTS.iter().any(|start| word.starts_with(start));
    match words.into_iter().find(is_barred).or(foreign.first().map(String::as_str)) {
        Some(name) => Err(format!("{name} is not allowed; a statement may use only the model's own tables")),
        None => Ok(()),
    }
}
