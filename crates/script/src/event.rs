//! An event as a script sees it: an ordinary object, except that each field is made only when it is first used.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use annals_store::Event;
use rquickjs::class::{
    ClassKind, JsCell, JsClass, PropertyDescriptor, PropertyName, Readable, Trace, Tracer,
};
use rquickjs::function::Constructor;
use rquickjs::{Atom, Class, Ctx, Exception, JsLifetime, Object, Result, Value};

use crate::limits;
use crate::values::Helpers;

/// One field of the events that a kind of script is given.
pub struct Field {
    /// Its name, and any other names for the same value.
    pub names: &'static [&'static str],
    /// Makes its value.
    pub make: for<'js> fn(&Ctx<'js>, &EventObject<'js>) -> Result<Value<'js>>,
}

/// An event as a script sees it.
#[derive(JsLifetime)]
pub struct EventObject<'js> {
    /// The event as it was read, which may be a link with a target.
    pub event: Event,
    /// What the host files it under, such as a partition.
    pub key: RefCell<Option<Rc<str>>>,
    /// The objects that have been made for it, and all that the script has assigned.
    kept: RefCell<Vec<Kept<'js>>>,
    held_bytes: Rc<Cell<usize>>,
}

#[derive(JsLifetime, Trace)]
struct Kept<'js> {
    name: Atom<'js>,
    value: Value<'js>,
}

#[derive(JsLifetime)]
struct Name<'js> {
    name: Atom<'js>,
    /// The first name of its field.
    first: Atom<'js>,
    field: &'static Field,
}

#[derive(JsLifetime)]
pub(crate) struct Shape<'js> {
    names: Vec<Name<'js>>,
    prototype: Object<'js>,
    /// Events are outside the script's heap, so those that it holds on to are counted here.
    held_bytes: Rc<Cell<usize>>,
}

impl<'js> Shape<'js> {
    pub fn install(ctx: &Ctx<'js>, fields: &'static [Field]) -> Result<()> {
        let (atom, mut names) = (|name| Atom::from_str(ctx.clone(), name), Vec::new());
        for field in fields {
            for name in field.names {
                names.push(Name { name: atom(name)?, first: atom(field.names[0])?, field });
            }
        }
        let shape = Self { names, prototype: Object::new(ctx.clone())?, held_bytes: Rc::default() };
        ctx.store_userdata(shape).expect("nothing is borrowed yet");
        Ok(())
    }

    fn with<T>(ctx: &Ctx<'js>, then: impl FnOnce(&Self) -> T) -> T {
        then(&ctx.userdata::<Self>().expect("every sandbox has one"))
    }

    fn find(&self, name: &Atom<'js>) -> Option<(&Atom<'js>, &'static Field)> {
        self.names.iter().find(|other| other.name == *name).map(|found| (&found.first, found.field))
    }
}

impl<'js> EventObject<'js> {
    pub(crate) fn make(ctx: &Ctx<'js>, event: &Event) -> Result<Class<'js, Self>> {
        Shape::with(ctx, |Shape { prototype, held_bytes, .. }| {
            if held_bytes.get() > limits::MEMORY_BYTES {
                ctx.run_gc();
            }
            if held_bytes.get() > limits::MEMORY_BYTES {
                return Err(Exception::throw_internal(ctx, "out of memory"));
            }
            held_bytes.set(held_bytes.get() + event.size());
            let (key, kept) = Default::default();
            let object = Self { event: event.detached(), key, kept, held_bytes: held_bytes.clone() };
            Class::instance_proto(object, prototype.clone())
        })
    }

    fn own(&self, ctx: &Ctx<'js>, name: &Atom<'js>) -> Result<Option<Value<'js>>> {
        Shape::with(ctx, |shape| {
            let field = shape.find(name);
            let name = field.map_or(name, |(first, _)| first);
            if let Some(kept) = self.kept.borrow().iter().find(|kept| kept.name == *name) {
                return Ok(Some(kept.value.clone()));
            }
            let value = field.map(|(_, field)| (field.make)(ctx, self)).transpose()?;
            if let Some(object) = value.as_ref().filter(|value| value.is_object()) {
                self.kept.borrow_mut().push(Kept { name: name.clone(), value: object.clone() });
            }
            Ok(value)
        })
    }
}

impl Drop for EventObject<'_> {
    fn drop(&mut self) {
        self.held_bytes.set(self.held_bytes.get() - self.event.size());
    }
}

impl<'js> Trace<'js> for EventObject<'js> {
    fn trace<'a>(&self, tracer: Tracer<'a, 'js>) {
        self.kept.borrow().trace(tracer);
    }
}

impl<'js> JsClass<'js> for EventObject<'js> {
    const NAME: &'static str = "Event";
    const KIND: ClassKind = ClassKind::Exotic;
    type Mutable = Readable;

    fn constructor(_: &Ctx<'js>) -> Result<Option<Constructor<'js>>> {
        Ok(None)
    }

    fn exotic_get_property(
        this: &JsCell<'js, Self>,
        ctx: &Ctx<'js>,
        name: Atom<'js>,
        _: Value<'js>,
    ) -> Result<Value<'js>> {
        let inherited = |name| Helpers::with(ctx, |helpers| helpers.object_prototype.get(name));
        this.borrow().own(ctx, &name)?.map_or_else(|| inherited(name), Ok)
    }

    fn exotic_set_property(
        this: &JsCell<'js, Self>,
        ctx: &Ctx<'js>,
        name: Atom<'js>,
        _: Value<'js>,
        value: Value<'js>,
    ) -> Result<bool> {
        let name = Shape::with(ctx, |shape| shape.find(&name).map_or(&name, |(first, _)| first).clone());
        let this = this.borrow();
        let mut kept = this.kept.borrow_mut();
        if kept.len() >= limits::EVENT_FIELDS {
            drop(kept);
            return Err(Exception::throw_range(
                ctx,
                "too many fields have been added to the event; use a copy",
            ));
        }
        match kept.iter_mut().find(|kept| kept.name == name) {
            Some(kept) => kept.value = value,
            None => kept.push(Kept { name, value }),
        }
        Ok(true)
    }

    fn exotic_delete_property(this: &JsCell<'js, Self>, ctx: &Ctx<'js>, name: Atom<'js>) -> Result<bool> {
        let undefined = Value::new_undefined(ctx.clone());
        Self::exotic_set_property(this, ctx, name, undefined.clone(), undefined)
    }

    fn exotic_has_property(this: &JsCell<'js, Self>, ctx: &Ctx<'js>, name: Atom<'js>) -> Result<bool> {
        Ok(Self::exotic_get_own_property(this, ctx, name)?.is_some())
    }

    fn exotic_get_own_property(
        this: &JsCell<'js, Self>,
        ctx: &Ctx<'js>,
        name: Atom<'js>,
    ) -> Result<Option<PropertyDescriptor<'js>>> {
        let value = this.borrow().own(ctx, &name)?.filter(|value| !value.is_undefined());
        Ok(value.map(|value| PropertyDescriptor::new_value(value, true, true, true)))
    }

    fn exotic_get_own_property_names(
        this: &JsCell<'js, Self>,
        ctx: &Ctx<'js>,
    ) -> Result<Vec<PropertyName<'js>>> {
        let this = this.borrow();
        Shape::with(ctx, |shape| {
            let kept = this.kept.borrow();
            let added = kept.iter().map(|kept| &kept.name).filter(|name| shape.find(name).is_none());
            let names = shape.names.iter().map(|known| &known.name).chain(added);
            Ok(names.map(|name| PropertyName { atom: name.clone(), is_enumerable: true }).collect())
        })
    }
}
