//! Events as an Arrow IPC stream, one record batch a page, for readers of the log in bulk.

use std::mem;

use annals_analytics::columns::Columns;
use annals_store::Event;
use arrow_ipc::writer::StreamWriter;

/// The media type of an answer in Arrow.
pub const ARROW: &str = "application/vnd.apache.arrow.stream";
const CANNOT_FAIL: &str = "a vector takes every write";

pub struct Writer(StreamWriter<Vec<u8>>);

impl Writer {
    pub fn new() -> Self {
        Self(StreamWriter::try_new(Vec::new(), Columns::all().schema()).expect(CANNOT_FAIL))
    }

    /// The stream's next bytes, with its end if `is_last`.
    pub fn write(&mut self, events: &[Event], is_last: bool) -> Vec<u8> {
        if !events.is_empty() {
            let batch = Columns::all().of(events);
            self.0.get_mut().reserve(batch.get_array_memory_size() + 4096);
            self.0.write(&batch).expect(CANNOT_FAIL);
        }
        if is_last {
            self.0.finish().expect(CANNOT_FAIL);
        }
        mem::take(self.0.get_mut())
    }
}
