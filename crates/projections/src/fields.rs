//! The fields of an event, under KurrentDB's names. Behind a link, they are those of its target.

use annals_script::{EventObject, Field, parse};
use annals_store::{Event, Uuid, category_of};
use rquickjs::{Ctx, IntoJs, Result, Value};

pub(crate) static FIELDS: [Field; 14] = [
    Field {
        names: &["data", "body"],
        make: |ctx, it| match target(it) {
            event if event.has_json_data() => parse(ctx, event.data()),
            _ => Ok(Value::new_undefined(ctx.clone())),
        },
    },
    Field { names: &["streamId"], make: |ctx, it| target(it).stream().into_js(ctx) },
    Field { names: &["eventType"], make: |ctx, it| target(it).event_type().into_js(ctx) },
    Field {
        names: &["sequenceNumber"],
        make: |ctx, it| Ok(Value::new_number(ctx.clone(), target(it).revision().0 as f64)),
    },
    Field { names: &["metadata"], make: |ctx, it| metadata(ctx, Some(target(it))) },
    Field {
        names: &["eventId"],
        make: |ctx, it| {
            (&*target(it).id().hyphenated().encode_lower(&mut Uuid::encode_buffer())).into_js(ctx)
        },
    },
    Field { names: &["created"], make: |ctx, it| format!("{:.7}", target(it).recorded()).into_js(ctx) },
    Field {
        names: &["partition"],
        make: |ctx, it| it.key.borrow().as_deref().unwrap_or_default().into_js(ctx),
    },
    Field {
        names: &["category"],
        make: |ctx, it| text(ctx, category_of(target(it).stream()).unwrap_or_default().as_bytes()),
    },
    Field { names: &["isJson"], make: |ctx, it| target(it).is_declared_json().into_js(ctx) },
    Field { names: &["bodyRaw"], make: |ctx, it| text(ctx, target(it).data()) },
    Field { names: &["metadataRaw"], make: |ctx, it| text(ctx, &target(it).metadata_with_envelope()) },
    Field { names: &["linkMetadata"], make: |ctx, it| metadata(ctx, link(it)) },
    Field {
        names: &["linkMetadataRaw"],
        make: |ctx, it| text(ctx, &link(it).map(Event::metadata_with_envelope).unwrap_or_default()),
    },
];

fn target<'a>(object: &'a EventObject<'_>) -> &'a Event {
    object.event.resolved()
}

fn link<'a>(object: &'a EventObject<'_>) -> Option<&'a Event> {
    object.event.target().map(|_| &object.event)
}

fn metadata<'js>(ctx: &Ctx<'js>, event: Option<&Event>) -> Result<Value<'js>> {
    let event = event.filter(|event| event.has_json_metadata() || event.metadata().is_empty());
    match &*event.map(Event::metadata_with_envelope).unwrap_or_default() {
        [] => Ok(Value::new_null(ctx.clone())),
        json => parse(ctx, json),
    }
}

/// Scripts test for null where there is nothing.
fn text<'js>(ctx: &Ctx<'js>, bytes: &[u8]) -> Result<Value<'js>> {
    match bytes {
        [] => Ok(Value::new_null(ctx.clone())),
        _ => String::from_utf8_lossy(bytes).as_ref().into_js(ctx),
    }
}
