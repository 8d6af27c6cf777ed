//! Keeps users' SQL to the model's own schema, whatever the connection's role may do.
//!
//! The search path has only that schema and the catalogue. So a statement gets out only by naming another schema, or
//! through the catalogue's tables and the functions that read files, change settings or run text as SQL.

use crate::statement::Statement;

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

/// `schemas` are the database's other schemas. The error says what is not allowed.
pub(super) fn check(statement: &Statement, usage: Use, schemas: &[String]) -> Result<(), String> {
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
            Use::Query => "a query cannot change a model; append an event instead",
            Use::Change | Use::Rows => "a handler can select, insert, update, delete, merge and truncate",
        }
        .to_owned());
    }
    for (index, word) in words.iter().enumerate() {
        let is_barred = BARRED.contains(word) || BARRED_STARTS.iter().any(|start| word.starts_with(start));
        if is_barred || words.get(index + 1) == Some(&".") && schemas.iter().any(|schema| schema == word) {
            return Err(format!("{word} is not allowed; a statement may use only the model's own tables"));
        }
    }
    Ok(())
}
