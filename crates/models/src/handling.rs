//! Takes events through a model's upcasters and handlers, on its script's thread.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use annals_consumers::{Batch, Failure};
use annals_script::{EVENT_FIELDS, Sandbox, ScriptError, Upcasters, Worker, limits, run_once};
use annals_store::{Event, Selector};
use foldhash::HashMap;
use rquickjs::{Function, Object, Value};

use crate::db::{self, Db, EVENT_TIME, Lent};
use crate::statement::Dialect;
use crate::target::TargetError;
use crate::{Build, KIND, Outline};

/// A batch ends after this long, so that queries which wait for it and orders are not held up.
const BATCH_TIME: Duration = Duration::from_millis(200);

pub(crate) type Handling = Worker<Batch, Result<usize, Failure>>;

struct Script<'js> {
    outline: Outline,
    upcasters: Upcasters<'js>,
    handlers: HashMap<String, Function<'js>>,
    any: Option<Function<'js>>,
    deleted: Option<Function<'js>>,
    since: u64,
}

pub(crate) fn file(name: &str) -> String {
    format!("{name}.{KIND}.js")
}

/// Loads a model's script only to see what it says. This blocks.
pub(crate) fn outline(name: &str, build: Build) -> Result<Outline, ScriptError> {
    let own = file(name);
    run_once(&file(name), move |sandbox| Script::load(sandbox, &own, &build).map(|script| script.outline))
}

pub(crate) fn start(
    name: &str,
    build: Build,
    writer: Lent,
    dialect: Dialect,
) -> Result<Handling, ScriptError> {
    let own = file(name);
    Worker::start(&file(name), &EVENT_FIELDS, move |sandbox, requests| {
        let db = Db::new(writer, dialect);
        let loaded = Script::load(sandbox, &own, &build)
            .and_then(|script| Ok((script, sandbox.work(|| Db::object(&db, sandbox))?)));
        requests.answer(|batch| {
            let (script, object) =
                loaded.as_ref().map_err(|error| Failure::Event { index: None, reason: error.to_string() })?;
            script.batch(sandbox, &db, object, &batch)
        });
    })
}

pub(crate) fn failure(file: &str, error: TargetError) -> Failure {
    match error {
        TargetError::Unavailable(reason) => Failure::Unavailable(reason),
        error => {
            Failure::Event { index: None, reason: ScriptError::new(file, db::explained(&error)).to_string() }
        }
    }
}

impl<'js> Script<'js> {
    fn load(sandbox: &Sandbox<'js>, file: &str, build: &Build) -> Result<Self, ScriptError> {
        let upcasters = Upcasters::load(sandbox, &build.upcasters)?;
        let model = sandbox.module(file, &build.text)?;
        let mut outline = Outline::read(sandbox, &model)?;
        let on = sandbox.work(|| model.get::<_, Value>("on"))?.into_object();
        let on = on.ok_or_else(|| {
            sandbox.refuse("it has no handlers; add `on: { EventType: (db, event) => ... }`")
        })?;
        let mut handlers: HashMap<_, _> = sandbox.functions(&on, "`on`")?.into_iter().collect();
        let (any, deleted) = (handlers.remove("$any"), handlers.remove("$deleted"));
        if let Some(name) = handlers.keys().find(|name| name.starts_with('$')) {
            return Err(sandbox.refuse(format!(
                "{name} is not a handler of a model; there are $any, $deleted and event types"
            )));
        }

        let handled = handlers.keys().filter(|_| any.is_none()).cloned().collect();
        outline.selectors.push(upcasters.narrow(&outline.from, handled));
        outline.selectors.extend(deleted.is_some().then(Selector::deletions));
        Ok(Self { outline, upcasters, handlers, any, deleted, since: build.since })
    }

    fn batch(
        &self,
        sandbox: &Sandbox<'js>,
        db: &Rc<RefCell<Db>>,
        object: &Object<'js>,
        batch: &Batch,
    ) -> Result<usize, Failure> {
        let failed = |error| failure(&sandbox.file(), error);
        db.borrow().writer.with(|writer| writer.begin()).map_err(failed)?;
        let (began, mut count) = (Instant::now(), 0);
        for event in batch.events().iter() {
            let now = Instant::now();
            if count > 0 && now - began >= BATCH_TIME {
                break;
            }
            db.borrow_mut().deadline = now + EVENT_TIME;
            let handled = self.handle(sandbox, object, event);
            match (handled, db.borrow_mut().failure.take()) {
                (Ok(()), None) => count += 1,
                (Ok(()), Some(error)) | (_, Some(error @ TargetError::Unavailable(_))) => {
                    return Err(failed(error));
                }
                // A statement that was held back may be an earlier event's, and then fails again in the smaller batch.
                (Err(error), _) => {
                    return Err(Failure::Event { index: Some(count), reason: error.to_string() });
                }
            }
        }
        db.borrow().writer.with(|writer| writer.commit(batch.mark_after(count))).map_err(failed)?;
        Ok(count)
    }

    fn handle(&self, sandbox: &Sandbox<'js>, db: &Object<'js>, event: &Event) -> Result<(), ScriptError> {
        let stored_type = event.event_type();
        if stored_type.starts_with('$') {
            return self.handle_deletion(sandbox, db, event);
        }
        if !self.upcasters.takes(stored_type) && self.handler(stored_type).is_none() {
            return Ok(());
        }
        let (object, event_type) = self.upcasters.enter(sandbox, event)?;
        match self.handler(&event_type) {
            Some(handler) => sandbox.call(limits::CALL_TIME, handler, (db.clone(), object)).map(drop),
            None => Ok(()),
        }
    }

    fn handler(&self, event_type: &str) -> Option<&Function<'js>> {
        let types = &self.outline.from.types;
        let is_selected = types.is_empty() || types.iter().any(|selected| selected == event_type);
        self.handlers.get(event_type).or(self.any.as_ref()).filter(|_| is_selected)
    }

    fn handle_deletion(
        &self,
        sandbox: &Sandbox<'js>,
        db: &Object<'js>,
        event: &Event,
    ) -> Result<(), ScriptError> {
        // This version has not been given what an earlier deletion hid, so it has nothing to undo.
        let stream = event
            .deleted_stream()
            .filter(|stream| event.position().0 > self.since && self.outline.from.may_pick_from(stream));
        let Some((handler, stream)) = self.deleted.as_ref().zip(stream) else { return Ok(()) };
        let object = sandbox.enter(event)?;
        sandbox.work(|| {
            object.set("stream", stream)?;
            object.set("type", "$deleted")?;
            ["data", "revision"].into_iter().try_for_each(|name| object.remove(name))
        })?;
        sandbox.call(limits::CALL_TIME, handler, (db.clone(), object)).map(drop)
    }
}
