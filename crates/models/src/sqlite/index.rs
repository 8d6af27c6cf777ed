//! A searched table's index: each row's folded text in FTS5, by trigrams. It finds candidates, and [`Search`] judges them.

use std::sync::Arc;

use rusqlite::Connection;
use rusqlite::functions::{Context, FunctionFlags};
use rusqlite::types::ValueRef;

use super::changes::{self, Table, literal};
use super::values::Columns;
use crate::search::{Hit, Search, fold};
use crate::statement::quoted;
use crate::target::TargetError;

fn name(table: &str) -> String {
    quoted(&format!("_annals_search_{table}_index"))
}

pub(super) fn add_functions(connection: &Connection) -> rusqlite::Result<()> {
    let flags = FunctionFlags::SQLITE_UTF8 | FunctionFlags::SQLITE_DETERMINISTIC;
    connection.create_scalar_function("annals_text", -1, flags, |call| {
        Ok((0..call.len()).map(|index| fold(&text(call.get_raw(index)))).collect::<Vec<_>>().join("\n"))
    })?;
    connection.create_scalar_function("annals_score", 3, flags, |call: &Context<'_>| {
        let whole_words = call.get(2)?;
        let search: Arc<Search> = call.get_or_create_aux(1, |terms| {
            terms
                .as_str()
                .map(|terms| Search { terms: terms.split(' ').map(str::to_owned).collect(), whole_words })
        })?;
        Ok(search.score(&text(call.get_raw(0))))
    })
}

fn text(value: ValueRef<'_>) -> std::borrow::Cow<'_, str> {
    match value {
        ValueRef::Text(text) => String::from_utf8_lossy(text),
        ValueRef::Integer(number) => number.to_string().into(),
        ValueRef::Real(number) => number.to_string().into(),
        ValueRef::Null | ValueRef::Blob(_) => "".into(),
    }
}

/// The folded text of a row named `it`, as SQL.
pub(crate) fn text_of(columns: &[String]) -> String {
    format!(
        "annals_text({})",
        columns.iter().map(|name| format!("it.{}", quoted(name))).collect::<Vec<_>>().join(", ")
    )
}

pub(super) fn create(connection: &Connection, table: &Table, columns: &[String]) -> Result<(), TargetError> {
    let options = "tokenize = 'trigram case_sensitive 1', detail = none, columnsize = 0";
    connection
        .execute_batch(&format!("create virtual table {} using fts5 (text, {options})", name(&table.name)))?;
    changes::note_by_rowid(connection, table, columns)?;
    upkeep(&table.name, columns).iter().try_for_each(|text| Ok(connection.execute_batch(text)?))
}

/// The statements that index the rows noted as changed. FTS5 is several times quicker in bulk than from a trigger.
pub(super) fn upkeep(table: &str, columns: &[String]) -> [String; 3] {
    let (index, text, of_table) = (name(table), text_of(columns), format!("tbl = {}", literal(table)));
    let rows =
        format!("_annals_changed as changed cross join {} as it on it._rowid_ = changed.row", quoted(table));
    [
        format!("/**/delete from {index} where rowid in (select key from _annals_changed where {of_table})"),
        format!(
            "/**/insert into {index} (rowid, text) select changed.key, {text} from {rows} where changed.{of_table}"
        ),
        format!("/**/delete from _annals_changed where {of_table}"),
    ]
}

pub(super) fn search(
    connection: &Connection,
    table: &str,
    search: &Search,
    most: usize,
) -> Result<Vec<Hit>, TargetError> {
    let mut trigrams = Vec::new();
    for term in &search.terms {
        let chars: Vec<char> = term.chars().collect();
        trigrams.extend(chars.windows(3).map(|three| quoted(&String::from_iter(three))));
    }
    // Terms of one or two characters have no trigram, and every row is a candidate for them.
    let index = name(table);
    let narrowed = if trigrams.is_empty() { "?4 = ''".to_owned() } else { format!("{index} match ?4") };
    let mut prepared = connection.prepare_cached(&format!(
        "/**/select best.score, it.* from (
             select rowid as id, annals_score(text, ?1, ?2) as score from {index} where {narrowed} order by score desc, id limit ?3
         ) as best cross join {} as it on it._rowid_ = best.id where best.score is not null order by best.score desc, best.id",
        quoted(table),
    ))?;
    let columns = Columns::of(&prepared.columns());
    let hits = prepared.query_map(
        (search.terms.join(" "), search.whole_words, most, trigrams.join(" ")),
        |row| {
            let mut hit = Hit { score: row.get(0)?, row: Vec::new() };
            columns.write(row, 1, &mut hit.row);
            Ok(hit)
        },
    )?;
    Ok(hits.collect::<Result<_, _>>()?)
}
