//! One script's engine.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use annals_store::{Event, Timestamp, Uuid};
use rquickjs::context::{EvalOptions, intrinsic};
use rquickjs::function::IntoArgs;
use rquickjs::{Class, Context, Ctx, FromJs, Function, Result, Runtime, Value};

use crate::clock::Clock;
use crate::console::{self, Log};
use crate::error::too_slow;
use crate::event::Shape;
use crate::meter::Meter;
use crate::parse::Keys;
use crate::values::Helpers;
use crate::watch::Watch;
use crate::{Aside, EventObject, Field, ScriptError, limits};

/// All of the language but `performance` and weak references, which would differ from run to run.
type Intrinsics = (
    (intrinsic::Date, intrinsic::Eval, intrinsic::RegExpCompiler, intrinsic::RegExp, intrinsic::Json),
    (intrinsic::Proxy, intrinsic::MapSet, intrinsic::TypedArrays, intrinsic::Promise),
);

/// One script's engine. It exists only on its [`Worker`](crate::Worker)'s thread.
///
/// After an error the script's values may be half changed, so its host starts again with a new sandbox.
pub struct Sandbox<'js> {
    ctx: Ctx<'js>,
    /// The script's own file is the last, except while another is being loaded.
    files: RefCell<Vec<String>>,
    log: Log,
    clock: Rc<Clock>,
    meter: Rc<Meter>,
}

impl Sandbox<'_> {
    pub(crate) fn open(
        file: &str,
        fields: &'static [Field],
        watch: Arc<Watch>,
        then: impl for<'js> FnOnce(&Sandbox<'js>),
    ) -> Result<()> {
        watch.begin();
        let (runtime, meter) = (Runtime::new()?, Rc::new(Meter::new(watch)));
        runtime.set_memory_limit(limits::MEMORY_BYTES);
        runtime.set_max_stack_size(limits::STACK_BYTES);
        let polled = meter.clone();
        runtime.set_interrupt_handler(Some(Box::new(move || polled.poll())));
        Context::custom::<Intrinsics>(&runtime)?.with(|ctx| {
            let install = || Helpers::install(&ctx).and_then(|()| Clock::install(&ctx));
            let clock = meter.time(limits::LONGEST_CALL_TIME, install)?;
            ctx.store_userdata(Keys::default()).expect("nothing is borrowed yet");
            Shape::install(&ctx, fields)?;
            ctx.globals().remove("eval")?;
            ctx.globals().remove("queueMicrotask")?;
            let log = console::install(&ctx, file.to_owned())?;
            then(&Sandbox { ctx, files: RefCell::new(vec![file.to_owned()]), log, clock, meter });
            Ok(())
        })
    }
}

impl<'js> Sandbox<'js> {
    /// The engine, for making values.
    pub fn ctx(&self) -> &Ctx<'js> {
        &self.ctx
    }

    /// The value of the host's own JavaScript. Errors in it are put down to the script's line that called it.
    pub fn host_code<T: FromJs<'js>>(&self, name: &str, text: &str) -> Result<T> {
        evaluate(&self.ctx, name, text)
    }

    /// Runs the script's top level, as a classic script in sloppy mode.
    pub fn run(&self, text: &str) -> std::result::Result<(), ScriptError> {
        let file = self.file();
        self.load(&file, text, || evaluate::<Value>(&self.ctx, &file, text).map(drop))
    }

    /// The name of the script's own file.
    pub fn file(&self) -> String {
        self.files.borrow().last().cloned().unwrap_or_default()
    }

    /// The first lines that it has logged since this was last called.
    pub fn take_log(&self) -> Vec<String> {
        self.log.take()
    }

    /// For a host function that waits or works for long.
    pub fn aside(&self) -> Aside {
        Aside(self.meter.clone())
    }

    pub(crate) fn load<T>(
        &self,
        file: &str,
        text: &str,
        run: impl FnOnce() -> Result<T>,
    ) -> std::result::Result<T, ScriptError> {
        let (size, limit) = (text.len(), limits::SCRIPT_BYTES);
        if size > limit {
            return Err(ScriptError::new(
                file,
                format!("it is {size} bytes long, and the limit is {limit}; shorten it"),
            ));
        }
        if text.contains('\0') {
            return Err(ScriptError::new(
                file,
                "it holds a NUL character, so it may not be text; save it as UTF-8",
            ));
        }
        self.files.borrow_mut().push(file.to_owned());
        let loaded = self.timed(limits::LOAD_TIME, run);
        self.files.borrow_mut().rotate_right(1);
        loaded
    }

    /// Sets the clock and the random numbers by `event`, and makes the object that stands for it.
    #[inline]
    pub fn enter(&self, event: &Event) -> std::result::Result<Class<'js, EventObject<'js>>, ScriptError> {
        self.clock.set(event.resolved().recorded(), event.resolved().id());
        self.meter.watch.enter(event.position());
        EventObject::make(&self.ctx, event).map_err(|error| self.fault(&error))
    }

    /// Sets the clock and the random numbers, for a call that is for no event.
    pub fn set_clock(&self, time: Timestamp, seed: Uuid) {
        self.clock.set(time, seed);
    }

    /// Calls one of the script's functions.
    #[inline]
    pub fn call(
        &self,
        allowed: Duration,
        function: &Function<'js>,
        arguments: impl IntoArgs<'js>,
    ) -> std::result::Result<Value<'js>, ScriptError> {
        let outcome =
            match self.timed(allowed, || function.call::<_, Value>(arguments)) {
                Ok(value) if value.is_promise() => Err(self
                    .refuse("a function returned a promise, and nothing can be waited for; remove `async`")),
                outcome => outcome,
            };
        // What is thrown has no line unless it is an `Error`.
        outcome.map_err(|error| match (error.line, function.get("fileName"), function.get("lineNumber")) {
            (None, Ok(file), Ok(line)) if self.files.borrow().contains(&file) => {
                ScriptError { file, line, ..error }
            }
            _ => error,
        })
    }

    /// Does the host's own work on the script's values. That can run the script too, through a getter.
    #[inline]
    pub fn work<T>(&self, work: impl FnOnce() -> Result<T>) -> std::result::Result<T, ScriptError> {
        self.timed(limits::LONGEST_CALL_TIME, work)
    }

    /// A fault of the script as a whole.
    pub fn refuse(&self, cause: impl ToString) -> ScriptError {
        ScriptError::new(&self.file(), cause)
    }

    #[inline]
    fn timed<T>(
        &self,
        allowed: Duration,
        work: impl FnOnce() -> Result<T>,
    ) -> std::result::Result<T, ScriptError> {
        self.meter.time(allowed, work).map_err(|error| self.fault(&error))
    }

    #[cold]
    fn fault(&self, error: &rquickjs::Error) -> ScriptError {
        let exceeded = self.meter.exceeded();
        let mut fault =
            self.meter.time(limits::CALL_TIME, || ScriptError::catch(&self.ctx, &self.files.borrow(), error));
        fault.cause = exceeded.map_or(fault.cause, too_slow);
        fault
    }
}

pub(crate) fn evaluate<'js, T: FromJs<'js>>(ctx: &Ctx<'js>, file: &str, text: &str) -> Result<T> {
    let mut options = EvalOptions::default();
    (options.strict, options.filename) = (false, Some(file.to_owned()));
    ctx.eval_with_options(text, options)
}
