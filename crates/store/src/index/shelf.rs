//! Where flushed parts of the index are kept: an LSM tree, or a map for a store with no folder.
//! It is asked only for single keys, and written only in sorted batches that land whole or not at all.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use lsm_tree::compaction::Leveled;
use lsm_tree::config::{BlockSizePolicy, HashRatioPolicy, PinningPolicy};
use lsm_tree::{AbstractTree, AnyTree, Cache, Config, SeqNo, SequenceNumberCounter};
use parking_lot::RwLock;

use super::layer::{Key, Write};
use crate::StorageError;

/// Flushes that are merged at once. More of them cost look-ups a filter probe each, and save rewriting.
const MERGE_AFTER: u8 = 8;

pub(super) enum Shelf {
    Tree { tree: AnyTree, folder: PathBuf },
    Memory(RwLock<BTreeMap<Key, Vec<u8>>>),
}

impl Shelf {
    pub fn open(folder: Option<PathBuf>, cache_bytes: u64) -> Result<Self, StorageError> {
        let Some(folder) = folder else { return Ok(Self::Memory(RwLock::default())) };
        let (next, visible) = (SequenceNumberCounter::default(), SequenceNumberCounter::default());
        let tree = Config::new(&folder, next.clone(), visible.clone())
            .use_cache(Arc::new(Cache::with_capacity_bytes(cache_bytes)))
            .data_block_size_policy(BlockSizePolicy::all(2048))
            .data_block_hash_ratio_policy(HashRatioPolicy::all(1.33))
            // Only the first two levels, which have a fixed size, keep their filters and indexes outside the bounded cache.
            .filter_block_pinning_policy(PinningPolicy::new([true, true, false]))
            .index_block_pinning_policy(PinningPolicy::new([true, true, false]))
            // A search of one large index block misses the processor's cache at most steps.
            .index_block_partitioning_policy(PinningPolicy::all(true))
            .open()
            .map_err(|error| failed(&folder, error))?;
        let used = tree.get_highest_persisted_seqno().unwrap_or(0);
        next.set(used + 1);
        visible.set(used + 1);
        Ok(Self::Tree { tree, folder })
    }

    /// An empty shelf in place of whatever is in `folder`.
    pub fn replace(folder: Option<PathBuf>, cache_bytes: u64) -> Result<Self, StorageError> {
        if let Some(folder) = folder.as_ref().filter(|folder| folder.exists()) {
            fs::remove_dir_all(folder).map_err(|cause| StorageError::io(folder, cause))?;
        }
        Self::open(folder, cache_bytes)
    }

    pub fn get<T>(
        &self,
        key: Key,
        decode: impl FnOnce(&[u8]) -> Option<T>,
    ) -> Result<Option<T>, StorageError> {
        let decoded = match self {
            Self::Tree { tree, folder } => {
                let value = key.with_bytes(|key| tree.get(key, SeqNo::MAX));
                value.map_err(|error| failed(folder, error))?.map(|value| decode(&value))
            }
            Self::Memory(map) => map.read().get(&key).map(|value| decode(value)),
        };
        decoded
            .map(|value| value.ok_or_else(|| self.failed("an entry is not this store's or version's")))
            .transpose()
    }

    /// Stores all that `fill` writes, which must be in key order.
    pub fn put_sorted(
        &self,
        fill: impl FnOnce(Write<'_>) -> Result<(), StorageError>,
    ) -> Result<(), StorageError> {
        match self {
            Self::Tree { tree, folder } => {
                let failed = |error| failed(folder, error);
                let mut ingestion = tree.ingestion().map_err(failed)?;
                fill(&mut |key, value| key.with_bytes(|key| ingestion.write(key, value)).map_err(failed))?;
                ingestion.finish().map_err(failed)
            }
            Self::Memory(map) => fill(&mut |key, value| {
                map.write().insert(key, value.to_vec());
                Ok(())
            }),
        }
    }

    /// Whether merging has fallen so far behind that flushes should wait for it.
    pub fn is_cluttered(&self) -> bool {
        matches!(self, Self::Tree { tree, .. } if tree.l0_run_count() >= 3 * usize::from(MERGE_AFTER))
    }

    /// Merges tables until their shape is good, or `stop` says so.
    pub fn merge(&self, stop: impl Fn() -> bool) -> Result<(), StorageError> {
        let Self::Tree { tree, folder } = self else { return Ok(()) };
        let strategy =
            Arc::new(Leveled::default().with_l0_threshold(MERGE_AFTER).with_table_target_size(32 << 20));
        loop {
            let before = tree.current_version().id();
            // No reader uses an old version of a key, so all of them may go.
            tree.compact(strategy.clone(), SeqNo::MAX).map_err(|error| failed(folder, error))?;
            if tree.current_version().id() == before || stop() {
                return Ok(());
            }
        }
    }

    pub fn failed(&self, cause: &str) -> StorageError {
        let path = match self {
            Self::Tree { folder, .. } => folder.clone(),
            Self::Memory(_) => "memory".into(),
        };
        StorageError::Index { path, cause: cause.to_owned() }
    }
}

fn failed(folder: &Path, error: lsm_tree::Error) -> StorageError {
    let cause = match error {
        lsm_tree::Error::Io(cause) => cause.to_string(),
        other => format!("{other:?}"),
    };
    StorageError::Index { path: folder.to_owned(), cause }
}
