//! Text with column names in braces, such as `case-{Case ID}`. `{{` and `}}` stand for the braces themselves.

use std::fmt;
use std::str::FromStr;

use annals_tables::{BadRow, ColumnId, Row, Table, TableError};

/// `C` is a column's name, or once the template is bound to a table, its id.
#[derive(Clone, Debug)]
pub struct Template<C = String>(Vec<Piece<C>>);

#[derive(Clone, Debug)]
enum Piece<C> {
    Text(String),
    Column(C),
}

impl FromStr for Template {
    type Err = &'static str;

    fn from_str(mut rest: &str) -> Result<Self, Self::Err> {
        let mut pieces = Vec::new();
        while let Some(at) = rest.find(['{', '}']) {
            pieces.push(Piece::Text(rest[..at].to_owned()));
            rest = &rest[at..];
            if rest.starts_with("{{") || rest.starts_with("}}") {
                pieces.push(Piece::Text(rest[..1].to_owned()));
                rest = &rest[2..];
                continue;
            }
            let named = rest.strip_prefix('{').and_then(|rest| rest.split_once('}'));
            let (name, after) = named.filter(|(name, _)| !name.trim().is_empty()).ok_or(
                "braces must hold a column's name, as in 'case-{Case ID}'; write {{ or }} for a brace",
            )?;
            pieces.push(Piece::Column(name.to_owned()));
            rest = after;
        }
        pieces.push(Piece::Text(rest.to_owned()));
        pieces.retain(|piece| !matches!(piece, Piece::Text(text) if text.is_empty()));
        Ok(Self(pieces))
    }
}

impl fmt::Display for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|piece| match piece {
            Piece::Text(text) => f.write_str(text),
            Piece::Column(name) => write!(f, "{{{name}}}"),
        })
    }
}

impl<C> Template<C> {
    pub fn of_column(column: C) -> Self {
        Self(vec![Piece::Column(column)])
    }

    pub fn columns(&self) -> impl Iterator<Item = &C> {
        self.0.iter().filter_map(|piece| match piece {
            Piece::Column(column) => Some(column),
            Piece::Text(_) => None,
        })
    }
}

impl Template {
    pub fn bind(&self, table: &Table) -> Result<Template<ColumnId>, TableError> {
        let pieces = self.0.iter().map(|piece| match piece {
            Piece::Text(text) => Ok(Piece::Text(text.clone())),
            Piece::Column(name) => table.column(name).map(Piece::Column),
        });
        pieces.collect::<Result<_, _>>().map(Template)
    }
}

impl Template<ColumnId> {
    /// The error is a column that is empty in this row.
    pub fn fill(&self, row: &Row) -> Result<String, ColumnId> {
        let pieces = self.0.iter().map(|piece| match piece {
            Piece::Text(text) => Ok(text.as_str()),
            Piece::Column(column) => row.text(*column).ok_or(*column),
        });
        pieces.collect()
    }

    pub fn fill_required(&self, row: &Row, what: &str) -> Result<String, BadRow> {
        self.fill(row)
            .map_err(|column| row.reject(Some(column), format!("it is empty, and the {what} needs it")))
    }
}
