//! Compares what a test expects with what there is. An expected object need have only the keys that matter.

use serde_json::Value;

/// The error says where they first differ.
pub(super) fn compare(place: &str, expected: &Value, actual: &Value) -> Result<(), String> {
    match (expected, actual) {
        (Value::Object(wanted), Value::Object(_)) => {
            wanted.iter().try_for_each(|(key, value)| compare(&format!("{place}.{key}"), value, &actual[key]))
        }
        (Value::Array(wanted), Value::Array(found)) if wanted.len() == found.len() => wanted
            .iter()
            .zip(found)
            .enumerate()
            .try_for_each(|(index, (one, other))| compare(&format!("{place}[{index}]"), one, other)),
        (Value::Number(one), Value::Number(other)) if one.as_f64() == other.as_f64() => Ok(()),
        _ if expected == actual => Ok(()),
        _ => Err(format!("{place} is {actual}, and should be {expected}")),
    }
}

/// For lists whose order counts only among items with the same value under `lane`, since the others came in parallel.
pub(super) fn compare_lanes(
    place: &str,
    lane: &str,
    expected: &[Value],
    actual: &[Value],
    shown: &[&str],
) -> Result<(), String> {
    let mut left: Vec<_> = expected.iter().collect();
    let mut take = |found: &Value| {
        let next_of = |holds: &dyn Fn(&Value) -> bool| left.iter().position(|wanted| holds(&wanted[lane]));
        let places = [next_of(&|own| *own == found[lane]), next_of(&Value::is_null)];
        let place = places.into_iter().flatten().find(|place| compare("", left[*place], found).is_ok());
        place.map(|place| left.remove(place)).is_some()
    };
    if actual.len() == expected.len() && actual.iter().all(&mut take) {
        return Ok(());
    }
    let lines = |items: &[Value], is_shown: &dyn Fn(&str) -> bool| {
        let line = |item: &Value| {
            let fields = item.as_object().into_iter().flatten().filter(|(key, _)| is_shown(key));
            format!("\n  {}", fields.map(|(key, value)| (key.clone(), value.clone())).collect::<Value>())
        };
        Some(items.iter().map(line).collect::<String>())
            .filter(|lines| !lines.is_empty())
            .unwrap_or_else(|| " none".to_owned())
    };
    let is_shown =
        |key: &str| shown.contains(&key) || expected.iter().any(|wanted| wanted.get(key).is_some());
    Err(format!("{place} are:{}\nand should be:{}", lines(actual, &is_shown), lines(expected, &|_| true)))
}
