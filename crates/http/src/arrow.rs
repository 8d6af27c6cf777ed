//! Events as an Arrow IPC stream, one record batch a page, for readers of the log in bulk.

use std::mem;
use std::sync::{Arc, LazyLock};

use annals_store::Event;
use arrow_array::builder::{BinaryBuilder, ListBuilder, StringBuilder};
use arrow_array::{
    ArrayRef, BinaryArray, FixedSizeBinaryArray, RecordBatch, StringArray, TimestampMicrosecondArray,
    UInt64Array, new_null_array,
};
use arrow_ipc::writer::StreamWriter;
use arrow_schema::{ArrowError, DataType, Field, Schema, SchemaRef, TimeUnit};

pub const ARROW: &str = "application/vnd.apache.arrow.stream";

static SCHEMA: LazyLock<SchemaRef> = LazyLock::new(|| {
    let time = DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()));
    Arc::new(Schema::new(vec![
        Field::new("stream", DataType::Utf8, false),
        Field::new("revision", DataType::UInt64, false),
        Field::new("position", DataType::UInt64, false),
        Field::new("id", DataType::FixedSizeBinary(16), false),
        Field::new("type", DataType::Utf8, false),
        Field::new("time", time.clone(), false),
        Field::new("recorded", time, false),
        Field::new("data", DataType::Utf8, true),
        Field::new("data_bytes", DataType::Binary, true),
        Field::new("metadata", DataType::Utf8, true),
        Field::new("metadata_bytes", DataType::Binary, true),
        Field::new_list("tags", Field::new_list_field(DataType::Utf8, true), false),
        Field::new("correlation", DataType::Utf8, true),
        Field::new("causation", DataType::Utf8, true),
    ]))
});

pub struct Writer(StreamWriter<Vec<u8>>);

impl Writer {
    pub fn new() -> Self {
        Self(StreamWriter::try_new(Vec::new(), &SCHEMA).expect("a vector takes every write"))
    }

    /// The stream's next bytes, with its end if `is_last`.
    pub fn write(&mut self, events: &[Event], is_last: bool) -> Vec<u8> {
        self.try_write(events, is_last).expect("the columns fit the schema, and a vector takes every write");
        mem::take(self.0.get_mut())
    }

    fn try_write(&mut self, events: &[Event], is_last: bool) -> Result<(), ArrowError> {
        if !events.is_empty() {
            let batch = batch(events)?;
            self.0.get_mut().reserve(batch.get_array_memory_size() + 4096);
            self.0.write(&batch)?;
        }
        if is_last { self.0.finish() } else { Ok(()) }
    }
}

fn batch(events: &[Event]) -> Result<RecordBatch, ArrowError> {
    let each = || events.iter().map(Event::resolved);
    let numbers = |number: fn(&Event) -> u64| Arc::new(UInt64Array::from_iter_values(each().map(number)));
    let times = |time: fn(&Event) -> annals_store::Timestamp| {
        let times = each().map(|event| time(event).as_microsecond());
        Arc::new(TimestampMicrosecondArray::from_iter_values(times).with_timezone("UTC"))
    };
    let ids: Vec<u8> = each().flat_map(|event| event.id().into_bytes()).collect();
    let mut tags = ListBuilder::with_capacity(StringBuilder::with_capacity(0, 0), events.len());
    each().for_each(|event| tags.append_value(event.tags().map(Some)));
    fn metadata(event: &Event, is_json: bool) -> Option<&[u8]> {
        Some(event.metadata()).filter(|bytes| !bytes.is_empty() && event.has_json_metadata() == is_json)
    }

    let columns: Vec<ArrayRef> = vec![
        text(events, |event| Some(event.stream().as_bytes()))?,
        numbers(|event| event.revision().0),
        numbers(|event| event.position().0),
        Arc::new(FixedSizeBinaryArray::try_new(16, ids.into(), None)?),
        text(events, |event| Some(event.event_type().as_bytes()))?,
        times(Event::time),
        times(Event::recorded),
        text(events, |event| event.has_json_data().then(|| event.data()))?,
        binary(events, |event| (!event.has_json_data()).then(|| event.data())),
        text(events, |event| metadata(event, true))?,
        binary(events, |event| metadata(event, false)),
        Arc::new(tags.finish()),
        text(events, |event| event.correlation().map(str::as_bytes))?,
        text(events, |event| event.causation().map(str::as_bytes))?,
    ];
    RecordBatch::try_new(SCHEMA.clone(), columns)
}

/// Checks a whole column's UTF-8 at once, which is far quicker than value by value.
fn text(events: &[Event], value: impl Fn(&Event) -> Option<&[u8]>) -> Result<ArrayRef, ArrowError> {
    Ok(match column(events, value) {
        Some(column) => Arc::new(StringArray::try_from_binary(column)?),
        None => new_null_array(&DataType::Utf8, events.len()),
    })
}

fn binary(events: &[Event], value: impl Fn(&Event) -> Option<&[u8]>) -> ArrayRef {
    column(events, value)
        .map_or_else(|| new_null_array(&DataType::Binary, events.len()), |column| Arc::new(column))
}

/// `None` if every value is null.
fn column(events: &[Event], value: impl Fn(&Event) -> Option<&[u8]>) -> Option<BinaryArray> {
    let values: Vec<_> = events.iter().map(|event| value(event.resolved())).collect();
    let bytes = values.iter().flatten().map(|value| value.len()).reduce(|sum, length| sum + length)?;
    let mut builder = BinaryBuilder::with_capacity(values.len(), bytes);
    builder.extend(values);
    Some(builder.finish())
}
