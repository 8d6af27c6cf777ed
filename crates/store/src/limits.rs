//! What the store accepts. Anything larger is refused with an [`Invalid`](crate::Invalid) that names the limit.

pub use crate::json::check_depth;

/// Bytes in one event: its data, its metadata, and twice the length of its type.
pub const EVENT_BYTES: usize = 16 << 20;

/// Bytes in one append, as stored.
pub const APPEND_BYTES: usize = 256 << 20;

/// Streams that one append writes or checks.
pub const APPEND_STREAMS: usize = 100_000;

/// Bytes in a stream name, event type, correlation id or causation id.
pub const NAME_BYTES: usize = 1024;

/// Bytes in a tag.
pub const TAG_BYTES: usize = 256;

/// Tags on one event.
pub const TAGS: usize = 128;

/// Levels of arrays and objects in JSON data or metadata.
pub const JSON_DEPTH: usize = 100;

/// Bytes in a stream's metadata.
pub const STREAM_METADATA_BYTES: usize = 64 << 10;

/// Names in one selector, or in all the selectors of one condition.
pub const SELECTOR_NAMES: usize = 1000;

/// Bytes of appends that may wait for the disk.
pub const QUEUED_BYTES: usize = 512 << 20;
