//! The `db` that a model's handlers are given.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use annals_script::{Aside, Sandbox, limits, parse, to_json};
use foldhash::HashMap;
use parking_lot::Mutex;
use rquickjs::function::Opt;
use rquickjs::{Ctx, Exception, Function, Object, Type, Value};

use crate::param::Param;
use crate::rows::Rows;
use crate::statement::{Dialect, Statement};
use crate::target::{TargetError, Writer};

/// For all the statements of one event. The script's own time limit does not count them.
pub(crate) const EVENT_TIME: Duration = Duration::from_secs(30);
const MOST_ROWS: usize = 100_000;
const CACHED_STATEMENTS: usize = 1000;

/// A writer that can be taken away, so that a script which is stuck cannot keep its transaction open.
#[derive(Clone)]
pub(crate) struct Lent(Arc<Mutex<Option<Box<dyn Writer>>>>);

pub(crate) struct Db {
    pub writer: Lent,
    pub deadline: Instant,
    /// A statement's failure, which ends the transaction even if the script catches it.
    pub failure: Option<TargetError>,
    dialect: Dialect,
    statements: HashMap<Box<str>, Rc<Statement>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Wanted {
    Nothing,
    First,
    All,
}

impl Lent {
    pub fn new(writer: Box<dyn Writer>) -> Self {
        Self(Arc::new(Mutex::new(Some(writer))))
    }

    #[inline]
    pub fn with<T>(
        &self,
        work: impl FnOnce(&mut dyn Writer) -> Result<T, TargetError>,
    ) -> Result<T, TargetError> {
        work(self.0.lock().as_deref_mut().ok_or(TargetError::TimedOut)?)
    }

    pub fn take_back(&self) {
        self.0.lock().take();
    }
}

impl Db {
    pub fn new(writer: Lent, dialect: Dialect) -> Rc<RefCell<Self>> {
        Rc::new(RefCell::new(Self {
            writer,
            deadline: Instant::now(),
            failure: None,
            dialect,
            statements: HashMap::default(),
        }))
    }

    pub fn object<'js>(db: &Rc<RefCell<Self>>, sandbox: &Sandbox<'js>) -> rquickjs::Result<Object<'js>> {
        let object = Object::new(sandbox.ctx().clone())?;
        for (name, wanted) in [("run", Wanted::Nothing), ("get", Wanted::First), ("all", Wanted::All)] {
            let (db, aside) = (db.clone(), sandbox.aside());
            let function = move |ctx: Ctx<'js>, text: Opt<Value<'js>>, params: Opt<Value<'js>>| {
                call(&db, &aside, &ctx, wanted, text.0, params.0)
            };
            object.set(name, Function::new(sandbox.ctx().clone(), function)?)?;
        }
        Ok(object)
    }

    fn statement(&mut self, text: &str) -> Result<Rc<Statement>, String> {
        if let Some(statement) = self.statements.get(text) {
            return Ok(statement.clone());
        }
        if self.statements.len() == CACHED_STATEMENTS {
            self.statements.clear();
        }
        let statement = Rc::new(self.dialect.statement(text)?);
        if text.len() <= 64 << 10 {
            self.statements.insert(text.into(), statement.clone());
        }
        Ok(statement)
    }

    fn execute(
        &mut self,
        statement: &Statement,
        params: Vec<Param>,
        wanted: Wanted,
    ) -> Result<Option<Rows>, TargetError> {
        if let Some(earlier) = &self.failure {
            return Err(earlier.clone());
        }
        if wanted == Wanted::Nothing {
            return self.writer.with(|writer| writer.run(statement, params, self.deadline)).map(|()| None);
        }
        let mut rows = Rows::new(if wanted == Wanted::First { 1 } else { MOST_ROWS }, limits::VALUE_BYTES);
        self.writer.with(|writer| writer.all(statement, params, self.deadline, &mut rows))?;
        if wanted == Wanted::All && rows.is_truncated() {
            let mib = limits::VALUE_BYTES >> 20;
            return Err(TargetError::Refused(format!(
                "db.all gives at most {MOST_ROWS} rows and {mib} MiB; narrow the query"
            )));
        }
        Ok(Some(rows))
    }
}

fn call<'js>(
    db: &RefCell<Db>,
    aside: &Aside,
    ctx: &Ctx<'js>,
    wanted: Wanted,
    text: Option<Value<'js>>,
    given: Option<Value<'js>>,
) -> rquickjs::Result<Value<'js>> {
    let misused = |cause: &str| Exception::throw_type(ctx, cause);
    let text = text.and_then(Value::into_string).ok_or_else(|| misused("a statement must be a string"))?;
    let statement = db.borrow_mut().statement(text.to_cstring()?.validate()?.as_str());
    let statement = statement.map_err(|cause| misused(&cause))?;
    let mut params = Vec::with_capacity(statement.params.len());
    for name in &statement.params {
        let missing = || {
            misused(&format!("the parameter {name} is not given; pass an object such as {{ {name}: ... }}"))
        };
        let given = given.as_ref().and_then(Value::as_object).ok_or_else(missing)?;
        let value: Value = given.get(name)?;
        if value.is_undefined() && !given.contains_key(name)? {
            return Err(missing());
        }
        params.push(param(name, value)?);
    }

    let executed = aside.run(|now| {
        let mut db = db.borrow_mut();
        let executed = if now > db.deadline {
            Err(TargetError::TimedOut)
        } else {
            db.execute(&statement, params, wanted)
        };
        executed.inspect_err(|error| db.failure = Some(error.clone()))
    });
    match executed.map_err(|error| Exception::throw_message(ctx, &explained(&error)))? {
        Some(rows) if wanted == Wanted::All => parse(ctx, &[b"[", rows.json(), b"]"].concat()),
        Some(rows) if !rows.json().is_empty() => parse(ctx, rows.json()),
        _ => Ok(Value::new_undefined(ctx.clone())),
    }
}

pub(crate) fn explained(error: &TargetError) -> String {
    match error {
        TargetError::TimedOut => {
            format!("one event's statements took more than {} s; add an index", EVENT_TIME.as_secs())
        }
        other => other.to_string(),
    }
}

fn param(name: &str, value: Value<'_>) -> rquickjs::Result<Param> {
    let unfit = |what: &str| {
        Exception::throw_type(value.ctx(), &format!("the parameter {name} is {what}, which cannot be stored"))
    };
    if let Some(text) = value.as_string() {
        return text.to_string().or_else(|_| text.to_string_lossy()).map(Param::Text);
    }
    Ok(match (value.as_number(), value.type_of()) {
        // SQLite would store null for it.
        (Some(number), _) if !number.is_finite() => return Err(unfit("not a finite number")),
        (Some(number), _) => Param::number(number),
        (_, Type::Undefined | Type::Null) => Param::Null,
        (_, Type::Bool) => Param::Bool(value.as_bool() == Some(true)),
        (_, Type::Function | Type::Constructor | Type::Symbol | Type::Promise) => {
            return Err(unfit("no data"));
        }
        (_, kind) => match to_json(&value)? {
            json if json.starts_with(['{', '[']) => Param::Json(json),
            // A date or a big integer.
            json => match serde_json::from_str(&json).unwrap_or_default() {
                serde_json::Value::String(digits) if kind == Type::BigInt => {
                    digits.parse().map_or(Param::Text(digits), Param::Whole)
                }
                other => Param::from(&other),
            },
        },
    })
}
