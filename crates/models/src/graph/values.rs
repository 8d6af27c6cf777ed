//! Values into and out of a graph.

use graphdblite::{Edge, Node, Properties, Record, Value};
use serde_json::{Value as Json, json};

use crate::param::Param;
use crate::rows::write_json;

pub(super) fn of_param(param: &Param) -> Value {
    match param {
        Param::Null => Value::Null,
        Param::Bool(flag) => Value::Bool(*flag),
        Param::Whole(number) => Value::I64(*number),
        Param::Real(number) => Value::F64(*number),
        Param::Text(text) => Value::String(text.clone()),
        Param::Json(text) => serde_json::from_str(text).map_or_else(|_| Value::String(text.clone()), of_json),
    }
}

fn of_json(json: Json) -> Value {
    match json {
        Json::Array(items) => Value::List(items.into_iter().map(of_json).collect()),
        Json::Object(fields) => {
            Value::Map(fields.into_iter().map(|(key, field)| (key, of_json(field))).collect())
        }
        plain => of_param(&Param::from(&plain)),
    }
}

pub(super) fn write(record: &Record, out: &mut Vec<u8>) {
    out.push(b'{');
    for (index, (key, value)) in record.iter().enumerate() {
        out.extend_from_slice(if index > 0 { b"," } else { b"" });
        write_json(key, out);
        out.push(b':');
        write_json(&to_json(value), out);
    }
    out.push(b'}');
}

fn to_json(value: &Value) -> Json {
    match value {
        Value::Null => Json::Null,
        Value::Bool(flag) => json!(flag),
        Value::I64(number) => json!(number),
        Value::F64(number) => json!(number),
        Value::String(text) => json!(text),
        Value::List(items) => items.iter().map(to_json).collect(),
        Value::Map(fields) => fields.iter().map(|(key, field)| (key.clone(), to_json(field))).collect(),
        Value::Node(one) => node(one),
        Value::Edge(one) => edge(one),
        Value::Path(path) => json!({
            "nodes": path.nodes.iter().map(node).collect::<Json>(),
            "relationships": path.edges.iter().map(edge).collect::<Json>(),
        }),
        time => json!(time.to_string()),
    }
}

fn node(node: &Node) -> Json {
    json!({"id": node.id.0, "labels": node.labels, "properties": properties(&node.properties)})
}

fn edge(edge: &Edge) -> Json {
    json!({"type": edge.label, "from": edge.src.0, "to": edge.dst.0, "properties": properties(&edge.properties)})
}

fn properties(properties: &Properties) -> Json {
    properties.iter().map(|(key, value)| (key.clone(), to_json(value))).collect()
}
