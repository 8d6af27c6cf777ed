//! A stream's access list. The store checks its form and keeps it, and leaves enforcing it to its caller.

use serde::{Deserialize, Serialize};

/// The `$acl` of stream metadata: for each right, the users and roles that have it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an access list: an object with any of $r, $w, $d, $mr and $mw")]
pub struct Acl {
    #[serde(rename = "$r", skip_serializing_if = "Option::is_none")]
    read: Option<Names>,
    #[serde(rename = "$w", skip_serializing_if = "Option::is_none")]
    write: Option<Names>,
    #[serde(rename = "$d", skip_serializing_if = "Option::is_none")]
    delete: Option<Names>,
    #[serde(rename = "$mr", skip_serializing_if = "Option::is_none")]
    read_metadata: Option<Names>,
    #[serde(rename = "$mw", skip_serializing_if = "Option::is_none")]
    write_metadata: Option<Names>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged, expecting = "each right in an access list must be a name or a list of names")]
enum Names {
    One(String),
    Several(Vec<String>),
}

/// One thing that can be done to a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Right {
    /// `$r`
    Read,
    /// `$w`
    Write,
    /// `$d`
    Delete,
    /// `$mr`
    ReadMetadata,
    /// `$mw`
    WriteMetadata,
}

impl Acl {
    /// A list that gives each right to no one.
    pub fn nobody() -> Self {
        let none = || Some(Names::Several(Vec::new()));
        Self { read: none(), write: none(), delete: none(), read_metadata: none(), write_metadata: none() }
    }

    /// Who has a right, if the list says.
    pub fn names(&self, right: Right) -> Option<&[String]> {
        let names = match right {
            Right::Read => &self.read,
            Right::Write => &self.write,
            Right::Delete => &self.delete,
            Right::ReadMetadata => &self.read_metadata,
            Right::WriteMetadata => &self.write_metadata,
        };
        Some(match names.as_ref()? {
            Names::One(name) => std::slice::from_ref(name),
            Names::Several(names) => names,
        })
    }
}
