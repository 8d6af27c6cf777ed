//! Values into and out of SQLite. A column that is declared `boolean` or `json` comes back as that.

use base64::prelude::{BASE64_STANDARD, Engine};
use rusqlite::types::{ToSqlOutput, ValueRef};
use rusqlite::{Column, Row, ToSql};
use serde::de::IgnoredAny;

use crate::param::Param;
use crate::rows::write_json;

impl ToSql for Param {
    fn to_sql(&self) -> rusqlite::Result<ToSqlOutput<'_>> {
        Ok(ToSqlOutput::Borrowed(match self {
            Self::Null => ValueRef::Null,
            Self::Bool(flag) => ValueRef::Integer((*flag).into()),
            Self::Whole(number) => ValueRef::Integer(*number),
            Self::Real(number) => ValueRef::Real(*number),
            Self::Text(text) | Self::Json(text) => ValueRef::Text(text.as_bytes()),
        }))
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Declared {
    Boolean,
    Json,
    Other,
}

impl Declared {
    pub fn of(declared: &str) -> Self {
        let is = |names: [&str; 2]| names.iter().any(|name| name.eq_ignore_ascii_case(declared));
        match declared {
            _ if is(["boolean", "bool"]) => Self::Boolean,
            _ if is(["json", "jsonb"]) => Self::Json,
            _ => Self::Other,
        }
    }
}

/// Each column's key as JSON, and its type.
pub(crate) struct Columns(Vec<(Vec<u8>, Declared)>);

impl Columns {
    pub fn of(columns: &[Column<'_>]) -> Self {
        let column = |column: &Column<'_>| {
            let mut key = Vec::new();
            write_json(column.name(), &mut key);
            key.push(b':');
            (key, Declared::of(column.decl_type().unwrap_or_default()))
        };
        Self(columns.iter().map(column).collect())
    }

    /// Writes a row as an object, but for its first `skipped` columns.
    pub fn write(&self, row: &Row<'_>, skipped: usize, out: &mut Vec<u8>) {
        out.push(b'{');
        for (index, (key, declared)) in self.0.iter().enumerate().skip(skipped) {
            out.extend_from_slice(if index > skipped { b"," } else { b"" });
            out.extend_from_slice(key);
            match (row.get_ref_unwrap(index), declared) {
                (ValueRef::Null, _) => out.extend_from_slice(b"null"),
                (ValueRef::Integer(number @ (0 | 1)), Declared::Boolean) => write_json(&(number == 1), out),
                (ValueRef::Integer(number), _) => {
                    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes())
                }
                (ValueRef::Real(number), _) => match Param::number(number) {
                    Param::Whole(whole) => write_json(&whole, out),
                    _ => write_json(&number, out),
                },
                // JSON has line ends only where they mean nothing, and an answer's rows are one line each.
                (ValueRef::Text(text), Declared::Json) if is_json(text) => {
                    out.extend(text.iter().filter(|byte| !matches!(byte, b'\n' | b'\r')));
                }
                (ValueRef::Text(text), _) => write_json(&String::from_utf8_lossy(text), out),
                (ValueRef::Blob(bytes), _) => write_json(&BASE64_STANDARD.encode(bytes), out),
            }
        }
        out.push(b'}');
    }
}

fn is_json(text: &[u8]) -> bool {
    str::from_utf8(text).is_ok_and(|text| serde_json::from_str::<IgnoredAny>(text).is_ok())
}
