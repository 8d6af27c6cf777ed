//! [`Search`] as SQL. It needs no extension, and uses a trigram index where the database has `pg_trgm`.

use tokio_postgres::types::Type;

use super::session::Session;
use crate::search::{Hit, RESPELT, Search, WORTH};
use crate::statement::quoted;
use crate::target::TargetError;

/// A row's folded columns, with line feeds between them. ICU knows every letter's case, whatever the database's locale.
fn text_of(columns: &[String]) -> String {
    let columns: Vec<_> =
        columns.iter().map(|name| format!("coalesce({}::text, '')", quoted(name))).collect();
    let bare = format!(
        r"regexp_replace(normalize({}, nfkd), '[\u0300-\u036f]', '', 'g')",
        columns.join(r" || E'\n' || ")
    );
    let lower = format!(r#"lower({bare} collate "und-x-icu")"#);
    let respelt = RESPELT
        .iter()
        .fold(lower, |text, (letter, spelling)| format!("replace({text}, '{letter}', '{spelling}')"));
    format!("normalize({respelt}, nfc)")
}

pub(super) fn create(session: &Session, table: &str, columns: &[String]) -> Result<(), TargetError> {
    let (table, text) = (quoted(table), text_of(columns));
    session.execute(&format!("select {text} from {table} limit 0"))?;
    for schema in session
        .texts("select extnamespace::regnamespace::text from pg_extension where extname = 'pg_trgm'", &[])?
    {
        // A column whose text depends on settings, as a time's does, cannot be indexed.
        let create =
            format!("savepoint indexing; create index on {table} using gin (({text}) {schema}.gin_trgm_ops)");
        session.execute(&create).or_else(|_| session.execute("rollback to indexing"))?;
    }
    Ok(())
}

pub(super) fn search(
    session: &Session,
    table: &str,
    columns: &[String],
    search: &Search,
    most: usize,
) -> Result<Vec<Hit>, TargetError> {
    let (text, mut params) = (text_of(columns), Vec::new());
    let (mut conditions, mut worths, mut words) = (Vec::new(), Vec::new(), vec!["true".to_owned()]);
    for term in &search.terms {
        let escaped: String = term
            .chars()
            .flat_map(|c| c.is_ascii_punctuation().then_some('\\').into_iter().chain([c]))
            .collect();
        let (start, end) = ("(^|[^[:alnum:]])", "($|[^[:alnum:]])");
        let n = params.len();
        params.extend([
            format!("%{escaped}%"),
            format!("(^|\n){escaped}($|\n)"),
            format!("{start}{escaped}{end}"),
            format!("{start}{escaped}"),
        ]);
        let ranks = (0..3).map(|rank| format!("when folded ~ ${} then {}", n + 2 + rank, WORTH[rank]));
        conditions.push(format!("{text} like ${}", n + 1));
        worths.push(format!("case {} else {} end", ranks.collect::<Vec<_>>().join(" "), WORTH[3]));
        words.extend(search.whole_words.then(|| format!("folded ~ ${}", n + 3)));
    }
    let query = format!(
        "select ({} + 1.0 / (1 + length(folded)))::float8 as score, to_json(whole)::text
         from (select annals_row as whole, {text} as folded from {} as annals_row where {} offset 0) as found
         where {} order by score desc limit {most}",
        worths.join(" + "),
        quoted(table),
        conditions.join(" and "),
        words.join(" and "),
    );
    let params: Vec<_> = params.iter().map(|param| (param as _, Type::TEXT)).collect();
    let rows = session.wait(session.client.query_typed(&query, &params))?;
    Ok(rows
        .iter()
        .map(|row| Hit {
            score: row.get(0),
            row: row.get::<_, &str>(1).replace(['\n', '\r'], "").into_bytes(),
        })
        .collect())
}
