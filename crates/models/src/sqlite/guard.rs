//! Keeps users' SQL to the model's own tables: no other files, no settings, no end to the transaction, and none of ours.

use std::cell::Cell;
use std::time::Instant;

use rusqlite::Connection;
use rusqlite::config::DbConfig;
use rusqlite::hooks::{AuthAction, AuthContext, Authorization};
use rusqlite::limits::Limit;

use crate::local;

thread_local! {
    static IS_USER: Cell<bool> = const { Cell::new(false) };
}

pub(super) fn install(connection: &Connection) -> rusqlite::Result<()> {
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_DEFENSIVE, true)?;
    // A misspelt column in double quotes would otherwise be taken for a string.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_DQS_DML, false)?;
    connection.set_limit(Limit::SQLITE_LIMIT_ATTACHED, 0);
    connection.set_limit(Limit::SQLITE_LIMIT_LENGTH, 2 * annals_script::limits::VALUE_BYTES as i32);
    local::obey_deadlines(connection);
    connection.authorizer(Some(|context: AuthContext<'_>| {
        if !IS_USER.get() || is_allowed(context) { Authorization::Allow } else { Authorization::Deny }
    }));
    Ok(())
}

#[inline]
pub(super) fn as_user<T>(deadline: Instant, work: impl FnOnce() -> T) -> T {
    IS_USER.set(true);
    let outcome = local::until(deadline, work);
    IS_USER.set(false);
    outcome
}

pub(super) fn is_ours(name: &str) -> bool {
    name.get(..7).is_some_and(|start| start.eq_ignore_ascii_case("_annals"))
}

fn is_allowed(context: AuthContext<'_>) -> bool {
    use AuthAction::*;

    match context.action {
        // Our triggers write ours. A query can give a subquery any name, so that does not count for reading.
        Insert { table_name } | Update { table_name, .. } => {
            !is_ours(table_name) || context.accessor.is_some_and(is_ours)
        }
        Read { table_name, .. } => !is_ours(table_name) || table_name == "_annals_changed",
        Delete { table_name }
        | CreateTable { table_name }
        | DropTable { table_name }
        | AlterTable { table_name, .. } => !is_ours(table_name),
        CreateIndex { index_name: name, table_name }
        | DropIndex { index_name: name, table_name }
        | CreateTrigger { trigger_name: name, table_name }
        | DropTrigger { trigger_name: name, table_name } => !is_ours(name) && !is_ours(table_name),
        CreateView { view_name } | DropView { view_name } => !is_ours(view_name),
        CreateVtable { table_name, module_name } => {
            !is_ours(table_name) && ["fts5", "rtree"].contains(&&*module_name.to_lowercase())
        }
        // Those two modules ask these.
        Pragma { pragma_name, pragma_value } => {
            ["data_version", "page_size"].contains(&pragma_name) && pragma_value.is_none()
        }
        Function { function_name } => !["load_extension", "fts3_tokenizer"].contains(&function_name),
        Select | Recursive | Reindex { .. } | Analyze { .. } => true,
        _ => false,
    }
}
