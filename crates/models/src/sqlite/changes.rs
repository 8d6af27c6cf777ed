//! Notes which rows a transaction has changed, so that a search index or a mirror can follow them in bulk.
//!
//! `_annals_changed` has a table, a key, and the rowid that now has that key, or null if none does.

use rusqlite::Connection;

use super::guard::is_ours;
use crate::statement::quoted;
use crate::target::TargetError;

/// One of the model's tables.
pub(crate) struct Table {
    pub name: String,
    /// Each with its declared type.
    pub columns: Vec<(String, String)>,
    primary_key: Vec<String>,
    has_rowid: bool,
}

pub(super) fn create(connection: &Connection) -> rusqlite::Result<()> {
    connection.execute_batch(
        "create table _annals_changed (tbl text, key, row integer, primary key (tbl, key)) without rowid",
    )
}

pub(crate) fn tables(connection: &Connection) -> rusqlite::Result<Vec<Table>> {
    let mut listed = connection.prepare(
        "select name, not wr from pragma_table_list where type = 'table' and name not like 'sqlite\\_%' escape '\\' order by name",
    )?;
    let mut described =
        connection.prepare("select name, type, pk from pragma_table_xinfo(?1) order by pk, cid")?;
    let mut tables = Vec::new();
    for table in listed.query_map([], |row| <(String, bool)>::try_from(row))? {
        let (name, has_rowid) = table?;
        let columns = described
            .query_map([&name], |row| <(String, String, u32)>::try_from(row))?
            .collect::<Result<Vec<_>, _>>()?;
        let primary_key =
            columns.iter().filter(|(.., place)| *place > 0).map(|(name, ..)| name.clone()).collect();
        let columns = columns.into_iter().map(|(name, declared, _)| (name, declared)).collect();
        tables.extend((!is_ours(&name)).then_some(Table { name, columns, primary_key, has_rowid }));
    }
    Ok(tables)
}

/// The table that `search` names, if it has those columns.
pub(super) fn searched<'a>(
    tables: &'a [Table],
    name: &str,
    columns: &[String],
) -> Result<&'a Table, TargetError> {
    let table = tables.iter().find(|table| table.name == name);
    let table = table.ok_or_else(|| TargetError::Refused(format!("there is no table {name}")))?;
    match columns
        .iter()
        .find(|wanted| !table.columns.iter().any(|(name, _)| name.eq_ignore_ascii_case(wanted)))
    {
        Some(missing) => Err(TargetError::Refused(format!("{name} has no column {missing}"))),
        None => Ok(table),
    }
}

/// Notes changes to `columns`, by rowid.
pub(super) fn note_by_rowid(
    connection: &Connection,
    table: &Table,
    columns: &[String],
) -> Result<(), TargetError> {
    let changed =
        columns.iter().map(|name| format!(" or old.{0} is not new.{0} collate binary", quoted(name)));
    let condition = format!("when old._rowid_ is not new._rowid_{}", changed.collect::<String>());
    note(connection, table, |row| format!("{row}._rowid_"), &condition)
}

/// Notes all changes, by primary key as text.
pub(super) fn note_by_key(connection: &Connection, table: &Table) -> Result<(), TargetError> {
    note(connection, table, |row| key(table, row), "")
}

/// Notes every row as changed, by primary key.
pub(crate) fn note_all_by_key(connection: &Connection, table: &Table) -> rusqlite::Result<()> {
    note_all(connection, table, &key(table, "it"))
}

fn key(table: &Table, row: &str) -> String {
    let columns: Vec<_> = table.primary_key.iter().map(|name| format!("{row}.{}", quoted(name))).collect();
    match &columns[..] {
        [] => format!("cast({row}._rowid_ as text)"),
        [only] => format!("cast({only} as text)"),
        several => format!("json_array({})", several.join(", ")),
    }
}

fn note(
    connection: &Connection,
    table: &Table,
    key: impl Fn(&str) -> String,
    on_update: &str,
) -> Result<(), TargetError> {
    if !table.has_rowid {
        return Err(TargetError::Refused(format!(
            "{} is searched or mirrored, so it cannot be WITHOUT ROWID",
            table.name
        )));
    }
    let noted = |row: &str, rowid: &str| {
        let (name, key) = (literal(&table.name), key(row));
        format!(
            "insert into _annals_changed values ({name}, {key}, {rowid}) on conflict do update set row = excluded.row;"
        )
    };
    let (gone, there) = (noted("old", "null"), noted("new", "new._rowid_"));
    let both = format!("{gone} {there}");
    for (change, condition, body) in
        [("insert", "", &there), ("delete", "", &gone), ("update", on_update, &both)]
    {
        let (trigger, name) = (quoted(&format!("_annals_{change}_{}", table.name)), quoted(&table.name));
        connection.execute_batch(&format!(
            "create trigger {trigger} after {change} on {name} {condition} begin {body} end"
        ))?;
    }
    // The schema may have put rows there.
    Ok(note_all(connection, table, &key("it"))?)
}

fn note_all(connection: &Connection, table: &Table, key: &str) -> rusqlite::Result<()> {
    let name = quoted(&table.name);
    connection
        .execute(
            &format!("replace into _annals_changed select ?1, {key}, it._rowid_ from {name} as it"),
            [&table.name],
        )
        .map(drop)
}

pub(super) fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}
