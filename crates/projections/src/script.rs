//! A projection's script, loaded: its functions, and what it says about itself.

use std::cell::RefCell;
use std::rc::Rc;

use annals_script::{Sandbox, ScriptError};
use foldhash::HashMap;
use rquickjs::convert::List;
use rquickjs::{Function, Object};

use crate::inputs::Inputs;
use crate::outline::Outline;
use crate::outputs::Outputs;

pub(crate) struct Script<'js> {
    pub outline: Outline,
    pub inputs: Inputs,
    /// By event type.
    pub handlers: HashMap<Box<[u8]>, Function<'js>>,
    pub any: Option<Function<'js>>,
    pub init: Option<Function<'js>>,
    pub init_shared: Option<Function<'js>>,
    pub deleted: Option<Function<'js>>,
    pub created: Vec<Function<'js>>,
    pub partition_by: Option<Function<'js>>,
    /// Each with whether it is a filter.
    pub transforms: Vec<(bool, Function<'js>)>,
}

impl<'js> Script<'js> {
    pub fn load(
        sandbox: &Sandbox<'js>,
        text: &str,
        outputs: &Rc<RefCell<Outputs>>,
    ) -> Result<Self, ScriptError> {
        let describe: Function = sandbox.work(|| {
            Outputs::install(outputs, sandbox.ctx())?;
            sandbox.host_code::<Function>("api.js", include_str!("api.js"))?.call(())
        })?;
        sandbox.run(text)?;
        let (json, handlers, created, transforms, partition_by) = sandbox.work(|| {
            Outputs::install(outputs, sandbox.ctx())?;
            let described: Object = describe.call(())?;
            Ok((
                described.get::<_, String>("outline")?,
                described.get::<_, Vec<List<(String, Function)>>>("handlers")?,
                described.get("created")?,
                described.get::<_, Vec<List<(bool, Function)>>>("transforms")?,
                described.get("partitionBy")?,
            ))
        })?;

        let outline: Outline = serde_json::from_str(&json).map_err(|error| sandbox.refuse(error))?;
        outline.check().map_err(|cause| sandbox.refuse(cause))?;
        let inputs = Inputs::new(&outline).map_err(|cause| sandbox.refuse(cause))?;
        let mut handlers: HashMap<Box<[u8]>, _> =
            handlers.into_iter().map(|List((name, handler))| (name.as_bytes().into(), handler)).collect();
        let [any, init, init_shared, deleted] =
            ["$any", "$init", "$initShared", "$deleted"].map(|name| handlers.remove(name.as_bytes()));
        let transforms = transforms.into_iter().map(|List(transform)| transform).collect();
        Ok(Self {
            outline,
            inputs,
            handlers,
            any,
            init,
            init_shared,
            deleted,
            created,
            partition_by,
            transforms,
        })
    }
}
