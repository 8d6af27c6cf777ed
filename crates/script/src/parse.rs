//! Makes a script's values from JSON. This is most of a usual handler's time.
//!
//! The engine's own parser takes nearly twice as long, largely because it makes each key anew for each event.

use std::cell::RefCell;
use std::fmt;

use foldhash::HashMap;
use rquickjs::object::Property;
use rquickjs::{Array, Atom, Ctx, IntoJs, JsLifetime, Object, Value};
use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};

const KEPT_KEYS: usize = 4096;
const KEPT_KEY_BYTES: usize = 64;

#[derive(Default, JsLifetime)]
pub(crate) struct Keys<'js> {
    places: RefCell<HashMap<Box<str>, usize>>,
    atoms: RefCell<Vec<Atom<'js>>>,
}

/// A value from JSON, as `JSON.parse` would make it.
pub fn parse<'js>(ctx: &Ctx<'js>, json: &[u8]) -> rquickjs::Result<Value<'js>> {
    let keys = ctx.userdata::<Keys>().expect("every sandbox has them");
    let made = Maker { ctx, keys: &keys }.deserialize(&mut sonic_rs::Deserializer::from_slice(json));
    // JavaScript takes more than Rust can hold: half of a surrogate pair, and 1e999.
    made.or_else(|_| ctx.json_parse(json))
}

#[derive(Clone, Copy)]
struct Maker<'a, 'js> {
    ctx: &'a Ctx<'js>,
    keys: &'a Keys<'js>,
}

/// Gives a key, and whether assigning to it would set the prototype.
struct KeyMaker<'a, 'js>(Maker<'a, 'js>);

impl<'de, 'js> DeserializeSeed<'de> for Maker<'_, 'js> {
    type Value = Value<'js>;

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<Value<'js>, D::Error> {
        from.deserialize_any(self)
    }
}

impl<'de, 'js> Visitor<'de> for Maker<'_, 'js> {
    type Value = Value<'js>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Value<'js>, E> {
        Ok(Value::new_null(self.ctx.clone()))
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Value<'js>, E> {
        Ok(Value::new_bool(self.ctx.clone(), flag))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Value<'js>, E> {
        Ok(Value::new_number(self.ctx.clone(), number as f64))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Value<'js>, E> {
        Ok(Value::new_number(self.ctx.clone(), number as f64))
    }

    fn visit_f64<E>(self, number: f64) -> Result<Value<'js>, E> {
        Ok(Value::new_float(self.ctx.clone(), number))
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Value<'js>, E> {
        text.into_js(self.ctx).map_err(E::custom)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value<'js>, A::Error> {
        let (array, mut index) = (Array::new(self.ctx.clone()).map_err(Error::custom)?, 0);
        while let Some(item) = items.next_element_seed(self)? {
            array.set(index, item).map_err(Error::custom)?;
            index += 1;
        }
        Ok(array.into_value())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Value<'js>, A::Error> {
        let object = Object::new(self.ctx.clone()).map_err(Error::custom)?;
        while let Some(((key, is_proto), value)) = fields.next_entry_seed(KeyMaker(self), self)? {
            match is_proto {
                true => object.prop(key, Property::from(value).writable().enumerable().configurable()),
                false => object.set(key, value),
            }
            .map_err(Error::custom)?;
        }
        Ok(object.into_value())
    }
}

impl<'de, 'js> DeserializeSeed<'de> for KeyMaker<'_, 'js> {
    type Value = (Atom<'js>, bool);

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<Self::Value, D::Error> {
        from.deserialize_str(self)
    }
}

impl<'js> Visitor<'_> for KeyMaker<'_, 'js> {
    type Value = (Atom<'js>, bool);

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a key")
    }

    fn visit_str<E: Error>(self, key: &str) -> Result<Self::Value, E> {
        let (mut places, mut atoms) = (self.0.keys.places.borrow_mut(), self.0.keys.atoms.borrow_mut());
        let is_proto = key == "__proto__";
        if let Some(place) = places.get(key) {
            return Ok((atoms[*place].clone(), is_proto));
        }
        let atom = Atom::from_str(self.0.ctx.clone(), key).map_err(E::custom)?;
        // Some objects have ids for keys, which would otherwise crowd out the keys that recur.
        if atoms.len() == KEPT_KEYS {
            places.clear();
            atoms.clear();
        }
        if key.len() <= KEPT_KEY_BYTES {
            places.insert(key.into(), atoms.len());
            atoms.push(atom.clone());
        }
        Ok((atom, is_proto))
    }
}
