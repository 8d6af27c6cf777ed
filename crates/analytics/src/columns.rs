//! Events as Arrow columns: the `events` table of SQL, a read as Arrow, and an export as Parquet.

use std::sync::{Arc, LazyLock};

use annals_store::{Event, Timestamp, category_of};
use arrow_array::builder::{BinaryBuilder, ListBuilder, StringBuilder};
use arrow_array::{
    ArrayRef, BinaryArray, Int64Array, RecordBatch, RecordBatchOptions, StringArray,
    TimestampMicrosecondArray,
};
use arrow_schema::extension::EXTENSION_TYPE_NAME_KEY;
use arrow_schema::{DataType, Field, Schema, SchemaRef};

const JSON: &str = "arrow.json";

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Always,
    Optional,
    Json,
}

struct Column {
    name: &'static str,
    kind: Kind,
    of: fn(&[Event]) -> ArrayRef,
}

const fn column(name: &'static str, kind: Kind, of: fn(&[Event]) -> ArrayRef) -> Column {
    Column { name, kind, of }
}

static COLUMNS: [Column; 15] = [
    column("position", Kind::Always, |events| numbers(events, |event| event.position().0)),
    column("stream", Kind::Always, |events| text(events, |event| Some(event.stream_bytes()))),
    column("category", Kind::Optional, |events| {
        text(events, |event| Some(category_of(event.stream())?.as_bytes()))
    }),
    column("revision", Kind::Always, |events| numbers(events, |event| event.revision().0)),
    column("id", Kind::Always, ids),
    column("type", Kind::Always, |events| text(events, |event| Some(event.event_type_bytes()))),
    column("time", Kind::Always, |events| times(events, Event::time)),
    column("recorded", Kind::Always, |events| times(events, Event::recorded)),
    column("data", Kind::Json, |events| text(events, |event| data(event, true))),
    column("metadata", Kind::Json, |events| text(events, |event| metadata(event, true))),
    column("tags", Kind::Always, tags),
    column("correlation", Kind::Optional, |events| text(events, Event::correlation_bytes)),
    column("causation", Kind::Optional, |events| text(events, |event| Some(event.causation()?.as_bytes()))),
    column("data_bytes", Kind::Optional, |events| Arc::new(bytes(events, |event| data(event, false)))),
    column("metadata_bytes", Kind::Optional, |events| {
        Arc::new(bytes(events, |event| metadata(event, false)))
    }),
];

static ALL: LazyLock<Columns> = LazyLock::new(|| {
    let field = |Column { name, kind, of }: &Column| match kind {
        Kind::Json => json_field(name),
        _ => Field::new(*name, of(&[]).data_type().clone(), *kind == Kind::Optional),
    };
    let schema = Arc::new(Schema::new(COLUMNS.iter().map(field).collect::<Vec<_>>()));
    Columns { schema, places: (0..COLUMNS.len()).collect() }
});

/// Some of an event's fields.
#[derive(Clone, Debug)]
pub struct Columns {
    schema: SchemaRef,
    places: Vec<usize>,
}

impl Columns {
    /// Every one.
    pub fn all() -> &'static Self {
        &ALL
    }

    /// Those at these places among [all](Self::all).
    pub fn at(places: Vec<usize>) -> Self {
        Self { schema: Arc::new(ALL.schema.project(&places).expect("there are such columns")), places }
    }

    /// Their names and types.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// A row for each event. A resolved link counts as its target.
    pub fn of(&self, events: &[Event]) -> RecordBatch {
        let columns = self.places.iter().map(|place| (COLUMNS[*place].of)(events)).collect();
        let rows = RecordBatchOptions::new().with_row_count(Some(events.len()));
        RecordBatch::try_new_with_options(self.schema.clone(), columns, &rows).expect("they fit their schema")
    }
}

/// A column of JSON, which is text with Arrow's mark for it.
pub fn json_field(name: &str) -> Field {
    Field::new(name, DataType::Utf8, true)
        .with_metadata([(EXTENSION_TYPE_NAME_KEY.into(), JSON.into())].into())
}

/// Whether it is a [`json_field`].
pub fn is_json(field: &Field) -> bool {
    field.extension_type_name() == Some(JSON) && field.data_type() == &DataType::Utf8
}

fn data(event: &Event, is_json: bool) -> Option<&[u8]> {
    (event.has_json_data() == is_json).then(|| event.data())
}

fn metadata(event: &Event, is_json: bool) -> Option<&[u8]> {
    (event.has_json_metadata() == is_json).then(|| event.metadata()).filter(|bytes| !bytes.is_empty())
}

/// They are signed, as SQL's are.
fn numbers(events: &[Event], number: impl Fn(&Event) -> u64) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(events.iter().map(|event| number(event.resolved()).cast_signed())))
}

fn times(events: &[Event], time: impl Fn(&Event) -> Timestamp) -> ArrayRef {
    let times = events.iter().map(|event| time(event.resolved()).as_microsecond());
    Arc::new(TimestampMicrosecondArray::from_iter_values(times).with_timezone("UTC"))
}

fn ids(events: &[Event]) -> ArrayRef {
    let (mut ids, mut id) = (StringBuilder::with_capacity(events.len(), 36 * events.len()), [0; 36]);
    for event in events {
        ids.append_value(event.resolved().id().hyphenated().encode_lower(&mut id));
    }
    Arc::new(ids.finish())
}

fn tags(events: &[Event]) -> ArrayRef {
    let mut tags = ListBuilder::with_capacity(StringBuilder::with_capacity(0, 0), events.len());
    events.iter().for_each(|event| tags.append_value(event.resolved().tags().map(Some)));
    Arc::new(tags.finish())
}

/// Checks a whole column's UTF-8 at once, which is far quicker than value by value.
fn text(events: &[Event], value: impl Fn(&Event) -> Option<&[u8]>) -> ArrayRef {
    Arc::new(StringArray::try_from_binary(bytes(events, value)).expect("names and JSON are UTF-8"))
}

fn bytes(events: &[Event], value: impl Fn(&Event) -> Option<&[u8]>) -> BinaryArray {
    let values: Vec<_> = events.iter().map(|event| value(event.resolved())).collect();
    let Some(size) = values.iter().flatten().map(|value| value.len()).reduce(|sum, size| sum + size) else {
        return BinaryArray::new_null(events.len());
    };
    let mut builder = BinaryBuilder::with_capacity(values.len(), size);
    builder.extend(values);
    builder.finish()
}
