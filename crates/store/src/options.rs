//! How a store is set up.

use std::sync::Arc;

use jiff::Timestamp;

/// A store's sizes and its clock. The defaults suit a server; none of them affects durability.
#[derive(Clone)]
pub struct Options {
    /// A segment is sealed once it holds this many bytes. A new store starts with smaller ones.
    pub segment_bytes: u32,
    /// Memory for the newest part of the index. Twice this is in use while a part is being written out.
    /// It also bounds how much of the log a restart after a crash has to read.
    pub index_tail_bytes: usize,
    /// Memory for cached blocks of the index and of the segments' offset tables.
    pub cache_bytes: u64,
    /// Prepare segments and write the index on other threads. Without this, the same work happens
    /// between commits, which is slower but makes a run repeatable.
    pub background: bool,
    /// Gives the time for `recorded` and `$maxAge`.
    pub clock: Arc<dyn Fn() -> Timestamp + Send + Sync>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            segment_bytes: 64 << 20,
            index_tail_bytes: 32 << 20,
            cache_bytes: 160 << 20,
            background: true,
            clock: Arc::new(Timestamp::now),
        }
    }
}
