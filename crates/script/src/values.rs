//! A script's values as text, to be shown or to be restored.

use annals_store::limits::check_depth;
use rquickjs::{Ctx, Exception, Function, JsLifetime, Object, Result, Value};

use crate::sandbox::evaluate;
use crate::{limits, parse, plain};

const SMALL_BYTES: usize = 256;

/// A value as text.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Saved {
    /// What people and programs are shown. It is one line.
    pub json: String,
    /// What it is restored from, where JSON would change it. It is one line, and empty if there is no need.
    pub exact: String,
}

#[derive(Clone, JsLifetime)]
pub(crate) struct Helpers<'js> {
    show: Function<'js>,
    pack: Function<'js>,
    unpack: Function<'js>,
    pub object_prototype: Object<'js>,
}

impl<'js> Helpers<'js> {
    pub fn install(ctx: &Ctx<'js>) -> Result<()> {
        let made: Object = evaluate::<Function>(ctx, "values.js", include_str!("values.js"))?.call(())?;
        let (show, pack, unpack) = (made.get("show")?, made.get("pack")?, made.get("unpack")?);
        let object_prototype = made.get_prototype().expect("a literal has a prototype");
        ctx.store_userdata(Self { show, pack, unpack, object_prototype }).expect("nothing is borrowed yet");
        Ok(())
    }

    pub fn with<T>(ctx: &Ctx<'js>, then: impl FnOnce(&Self) -> T) -> T {
        then(&ctx.userdata::<Self>().expect("every sandbox has them"))
    }
}

/// A value as JSON. A map is written as an object, a set as a list and a big integer as a string.
pub fn to_json(value: &Value<'_>) -> Result<String> {
    Helpers::with(value.ctx(), |helpers| match plain::write(value, &helpers.object_prototype, usize::MAX)? {
        Some(json) => Ok(json),
        None => show(helpers, value),
    })
}

/// A value as text that [`restore`] turns into an equal one. Only functions and prototypes are lost.
pub fn save(value: &Value<'_>) -> Result<Saved> {
    Helpers::with(value.ctx(), |helpers| match plain::write(value, &helpers.object_prototype, usize::MAX)? {
        Some(json) => Ok(Saved { json, exact: String::new() }),
        None => Ok(Saved { json: show(helpers, value)?, exact: helpers.pack.call((value,))? }),
    })
}

/// A copy of a small and plain object. Anything else is returned as it is.
pub fn copy_if_small(value: Value<'_>) -> Result<Value<'_>> {
    if !value.is_object() {
        return Ok(value);
    }
    let json =
        Helpers::with(value.ctx(), |helpers| plain::write(&value, &helpers.object_prototype, SMALL_BYTES))?;
    json.map_or_else(|| Ok(value.clone()), |json| parse(value.ctx(), json.as_bytes()))
}

/// The value that was saved.
pub fn restore<'js>(ctx: &Ctx<'js>, saved: &Saved) -> Result<Value<'js>> {
    match &*saved.exact {
        "" => parse(ctx, saved.json.as_bytes()),
        exact => Helpers::with(ctx, |helpers| helpers.unpack.call((exact,))),
    }
}

fn show<'js>(helpers: &Helpers<'js>, value: &Value<'js>) -> Result<String> {
    let json: String = helpers.show.call((value,))?;
    check_size(value.ctx(), json.len())?;
    check_depth("value", json.as_bytes()).map_err(|_| too_deep(value.ctx()))?;
    Ok(json)
}

pub(crate) fn check_size(ctx: &Ctx<'_>, bytes: usize) -> Result<()> {
    if bytes <= limits::VALUE_BYTES {
        return Ok(());
    }
    let mib = limits::VALUE_BYTES >> 20;
    Err(Exception::throw_range(
        ctx,
        &format!(
            "a value is more than {mib} MiB as JSON, which is the limit; keep less, or partition the state"
        ),
    ))
}

pub(crate) fn too_deep(ctx: &Ctx<'_>) -> rquickjs::Error {
    let levels = annals_store::limits::JSON_DEPTH;
    Exception::throw_range(
        ctx,
        &format!("a value nests deeper than the limit of {levels} levels; flatten it"),
    )
}
