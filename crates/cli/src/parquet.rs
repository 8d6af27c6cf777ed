//! Saves an answer in Arrow as Parquet.

use std::fs::File;
use std::io::Read;

use anyhow::Result;
use arrow_ipc::reader::StreamReader;
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;

use crate::output;

/// A group of rows is held in memory until it is written.
const GROUP_BYTES: usize = 64 << 20;

/// Returns how many rows there were.
pub fn copy(answer: impl Read, file: &mut File) -> Result<u64> {
    let (batches, progress) = (StreamReader::try_new(answer, None)?, output::spinner("Writing"));
    let properties = WriterProperties::builder().set_compression(Compression::ZSTD(Default::default()));
    let mut writer = ArrowWriter::try_new(file, batches.schema(), Some(properties.build()))?;
    let mut rows = 0;
    for batch in batches {
        let batch = batch?;
        writer.write(&batch)?;
        if writer.memory_size() > GROUP_BYTES {
            writer.flush()?;
        }
        rows += batch.num_rows() as u64;
        progress.set_message(format!("Writing, at {rows} rows"));
    }
    writer.close()?;
    Ok(rows)
}
