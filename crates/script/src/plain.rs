//! Writes a value as JSON, provided that reading it back would give an equal value.

use annals_store::limits::JSON_DEPTH;
use foldhash::HashSet;
use rquickjs::{Array, Atom, Object, Result, Type, Value};

use crate::values::{check_size, too_deep};

struct Writer<'a, 'js> {
    out: Vec<u8>,
    most: usize,
    object_prototype: &'a Object<'js>,
    seen: HashSet<Value<'js>>,
}

/// None if JSON would change it, or it has more than about `most` bytes.
pub(crate) fn write<'js>(
    value: &Value<'js>,
    object_prototype: &Object<'js>,
    most: usize,
) -> Result<Option<String>> {
    let mut writer =
        Writer { out: Vec::with_capacity(128), most, object_prototype, seen: HashSet::default() };
    if !writer.value(value, 0)? {
        return Ok(None);
    }
    check_size(value.ctx(), writer.out.len())?;
    Ok(Some(String::from_utf8(writer.out)?))
}

impl<'js> Writer<'_, 'js> {
    /// Each of these returns whether the value is plain.
    fn value(&mut self, value: &Value<'js>, depth: usize) -> Result<bool> {
        check_size(value.ctx(), self.out.len())?;
        if self.out.len() > self.most {
            return Ok(false);
        }
        if let Some(number) = value.as_number() {
            return Ok(self.number(number));
        }
        if let Some(text) = value.as_string() {
            return self.string(text.clone());
        }
        let literal: &[u8] = match value.type_of() {
            Type::Null => b"null",
            Type::Bool if value.as_bool() == Some(true) => b"true",
            Type::Bool => b"false",
            Type::Array | Type::Object if depth == JSON_DEPTH => return Err(too_deep(value.ctx())),
            // A second way to the root is found one level further down.
            Type::Array | Type::Object if depth > 0 && !self.seen.insert(value.clone()) => return Ok(false),
            Type::Array if let Some(array) = value.as_array() => return self.array(array, depth),
            Type::Object if let Some(object) = value.as_object() => return self.object(object, depth),
            _ => return Ok(false),
        };
        self.out.extend_from_slice(literal);
        Ok(true)
    }

    fn number(&mut self, number: f64) -> bool {
        let whole = number as i64;
        if (whole as f64).to_bits() == number.to_bits() && whole.unsigned_abs() <= 1 << 53 {
            self.out.extend_from_slice(itoa::Buffer::new().format(whole).as_bytes());
            return true;
        }
        number.is_finite() && number != 0.0 && serde_json::to_writer(&mut self.out, &number).is_ok()
    }

    fn string(&mut self, text: rquickjs::String<'js>) -> Result<bool> {
        // Half of a surrogate pair has no UTF-8.
        let text = text.to_cstring()?.validate();
        Ok(text.is_ok_and(|text| serde_json::to_writer(&mut self.out, text.as_str()).is_ok()))
    }

    fn array(&mut self, array: &Array<'js>, depth: usize) -> Result<bool> {
        let length = array.as_object().get::<_, f64>(rquickjs::atom::PredefinedAtom::Length)? as usize;
        check_size(array.ctx(), length.saturating_mul(2))?;
        // Scripts do use `[]` as a dictionary.
        if length == 0 && !array.as_object().is_empty() {
            return Ok(false);
        }
        self.out.push(b'[');
        for index in 0..length {
            self.separate(index);
            if !self.value(&array.get(index)?, depth + 1)? {
                return Ok(false);
            }
        }
        self.out.push(b']');
        Ok(true)
    }

    fn object(&mut self, object: &Object<'js>, depth: usize) -> Result<bool> {
        if object.get_prototype().as_ref() != Some(self.object_prototype) {
            return Ok(false);
        }
        self.out.push(b'{');
        for (index, field) in object.props::<Atom, Value>().enumerate() {
            let (key, value) = field?;
            self.separate(index);
            let has_plain_key = self.string(key.to_js_string()?)?;
            self.out.push(b':');
            if !(has_plain_key && self.value(&value, depth + 1)?) {
                return Ok(false);
            }
        }
        self.out.push(b'}');
        Ok(true)
    }

    fn separate(&mut self, index: usize) {
        if index > 0 {
            self.out.push(b',');
        }
    }
}
