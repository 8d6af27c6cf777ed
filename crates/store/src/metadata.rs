//! A stream's metadata, and which of its events that hides.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::json::check_depth;
use crate::{Acl, Invalid, Revision, limits};

/// The newest event of `$$name`, which replaces all earlier metadata of the stream `name`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StreamMetadata {
    /// `$maxCount`: only this many of the newest events are visible.
    pub max_count: Option<u64>,
    /// `$maxAge`: events recorded more than this many seconds ago are hidden.
    pub max_age: Option<u64>,
    /// `$tb`: events before this revision are hidden.
    pub truncate_before: Option<Revision>,
    /// `$acl`: who may do what.
    pub acl: Option<Arc<Acl>>,
    /// The whole JSON object, with any keys of the user's own.
    pub json: String,
}

/// The keys with a meaning. Those that the store does not act on are still checked, because a
/// misspelt access list that was ignored would leave a stream open.
#[derive(Deserialize)]
struct Known {
    #[serde(rename = "$maxCount")]
    max_count: Option<i64>,
    #[serde(rename = "$maxAge")]
    max_age: Option<i64>,
    #[serde(rename = "$tb")]
    truncate_before: Option<i64>,
    #[serde(rename = "$cacheControl")]
    _cache_control: Option<i64>,
    #[serde(rename = "$tmp")]
    _temporary: Option<bool>,
    #[serde(rename = "$acl")]
    acl: Option<Acl>,
}

impl StreamMetadata {
    pub(crate) fn parse(data: &[u8]) -> Result<Self, Invalid> {
        let limit = limits::STREAM_METADATA_BYTES;
        if data.len() > limit {
            return Err(Invalid::TooLong { what: "stream metadata", size: data.len(), limit });
        }
        let metadata = Self::decode(data)?;
        check_depth("data", data)?;
        Ok(metadata)
    }

    /// Reads stored metadata, which the store may have lengthened past the limit by setting `$tb`.
    pub(crate) fn decode(data: &[u8]) -> Result<Self, Invalid> {
        let malformed = |cause: String| Invalid::BadStreamMetadata { cause };
        let json = match str::from_utf8(data).map(str::trim) {
            Ok("") => "{}",
            Ok(json) if json.starts_with('{') => json,
            _ => return Err(malformed("it must be a JSON object".to_owned())),
        };
        let known: Known = serde_json::from_str(json).map_err(|error| {
            malformed(format!("{error}; $maxCount, $maxAge and $tb take whole numbers, and $acl an object"))
        })?;
        let positive = |value: Option<i64>| value.filter(|value| *value > 0).map(i64::unsigned_abs);
        Ok(Self {
            max_count: positive(known.max_count),
            max_age: positive(known.max_age),
            truncate_before: positive(known.truncate_before).map(Revision),
            acl: known.acl.map(Arc::new),
            json: json.to_owned(),
        })
    }

    pub(crate) fn is_soft_delete(&self) -> bool {
        self.truncate_before == Some(Revision::DELETED)
    }

    pub(crate) fn hides_events(&self) -> bool {
        self.max_count.is_some() || self.max_age.is_some() || self.truncate_before.is_some()
    }

    /// The first revision that `$tb` and `$maxCount` leave visible in a stream of `len` events.
    pub(crate) fn first_kept(&self, len: u64) -> u64 {
        let by_count = self.max_count.map_or(0, |count| len.saturating_sub(count));
        by_count.max(self.truncate_before.map_or(0, |revision| revision.0))
    }

    /// What a soft delete leaves of `metadata`. Without its access list, anyone could bring the events back and read them.
    pub(crate) fn json_once_deleted(metadata: Option<&Self>) -> String {
        let mut object = serde_json::json!({ "$tb": Revision::DELETED.0 });
        if let Some(acl) = metadata.and_then(|metadata| metadata.acl.as_deref()) {
            object["$acl"] = serde_json::json!(acl);
        }
        object.to_string()
    }

    /// The JSON of `metadata` with `$tb` replaced.
    pub(crate) fn json_truncated_before(metadata: Option<&Self>, revision: Revision) -> String {
        let revision = RawValue::from_string(revision.to_string()).expect("a number is JSON");
        let mut object: BTreeMap<String, &RawValue> =
            serde_json::from_str(metadata.map_or("{}", |metadata| &metadata.json))
                .expect("it was parsed as an object before");
        object.insert("$tb".to_owned(), &revision);
        serde_json::to_string(&object).expect("a string-keyed map always serializes")
    }
}
