//! The fields of an event as the HTTP API has them, which is how every kind of definition but a projection sees it.

use annals_store::Uuid;
use base64::prelude::{BASE64_STANDARD, Engine};
use rquickjs::{Ctx, IntoJs, Result, Value};

use crate::{Field, parse};

/// The fields of an event. One that it does not have is undefined.
pub static EVENT_FIELDS: [Field; 14] = [
    Field { names: &["data"], make: |ctx, it| json(ctx, it.event.data(), it.event.has_json_data()) },
    Field { names: &["stream"], make: |ctx, it| it.event.stream().into_js(ctx) },
    Field { names: &["type"], make: |ctx, it| it.event.event_type().into_js(ctx) },
    Field {
        names: &["revision"],
        make: |ctx, it| Ok(Value::new_number(ctx.clone(), it.event.revision().0 as f64)),
    },
    Field {
        names: &["position"],
        make: |ctx, it| Ok(Value::new_number(ctx.clone(), it.event.position().0 as f64)),
    },
    Field {
        names: &["id"],
        make: |ctx, it| (&*it.event.id().hyphenated().encode_lower(&mut Uuid::encode_buffer())).into_js(ctx),
    },
    // With every digit, so that times sort as text.
    Field { names: &["time"], make: |ctx, it| format!("{:.6}", it.event.time()).into_js(ctx) },
    Field { names: &["recorded"], make: |ctx, it| format!("{:.6}", it.event.recorded()).into_js(ctx) },
    Field {
        names: &["metadata"],
        make: |ctx, it| json(ctx, it.event.metadata(), it.event.has_json_metadata()),
    },
    Field { names: &["tags"], make: |ctx, it| it.event.tags().collect::<Vec<_>>().into_js(ctx) },
    Field { names: &["correlation"], make: |ctx, it| it.event.correlation().into_js(ctx) },
    Field { names: &["causation"], make: |ctx, it| it.event.causation().into_js(ctx) },
    Field { names: &["data_base64"], make: |ctx, it| base64(ctx, it.event.data(), it.event.has_json_data()) },
    Field {
        names: &["metadata_base64"],
        make: |ctx, it| base64(ctx, it.event.metadata(), it.event.has_json_metadata()),
    },
];

fn json<'js>(ctx: &Ctx<'js>, bytes: &[u8], is_json: bool) -> Result<Value<'js>> {
    if is_json { parse(ctx, bytes) } else { Ok(Value::new_undefined(ctx.clone())) }
}

fn base64<'js>(ctx: &Ctx<'js>, bytes: &[u8], is_json: bool) -> Result<Value<'js>> {
    (!is_json && !bytes.is_empty()).then(|| BASE64_STANDARD.encode(bytes)).into_js(ctx)
}
