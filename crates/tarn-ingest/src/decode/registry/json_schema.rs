//! Column types from a JSON Schema. Messages are not validated against it; they must fit the table.

use std::collections::HashMap;

use serde_json::{Value, json};
use tarn_table::{Result, TypeKind};

use super::{Declared, MAX_DEPTH, Texts, column, parse_json};

/// A schema, and the document in which its references start.
type Located<'a> = (&'a Value, &'a Value);

pub(super) fn declare(texts: &Texts) -> Result<Declared> {
    let others = texts.references.iter().map(|(name, text)| Ok((name.as_str(), parse_json(text)?)));
    let (documents, root) = (Documents(others.collect::<Result<_>>()?), parse_json(&texts.schema)?);
    let (row, document) = documents.resolve((&root, &root));
    Ok(Declared::new(
        documents.columns((row, document)),
        documents.columns((&row["properties"]["after"], document)),
    ))
}

struct Documents<'a>(HashMap<&'a str, Value>);

impl Documents<'_> {
    /// Through references, and a choice between null and one other.
    fn resolve<'a>(&'a self, (mut schema, mut document): Located<'a>) -> Located<'a> {
        for _ in 0..MAX_DEPTH {
            let choices = schema["oneOf"].as_array().or(schema["anyOf"].as_array());
            if let Some(reference) = schema["$ref"].as_str() {
                let (name, pointer) = reference.split_once('#').unwrap_or((reference, ""));
                document = if name.is_empty() { document } else { self.0.get(name).unwrap_or(&Value::Null) };
                schema = document.pointer(pointer).unwrap_or(&Value::Null);
            } else if let [only] =
                Vec::from_iter(choices.into_iter().flatten().filter(|choice| choice["type"] != "null"))[..]
            {
                schema = only;
            } else {
                break;
            }
        }
        (schema, document)
    }

    fn columns<'a>(&'a self, object: Located<'a>) -> Vec<Value> {
        let (object, document) = self.resolve(object);
        let declare = |(name, property): (&String, &'a Value)| {
            let (property, _) = self.resolve((property, document));
            column(
                name,
                kind(property),
                &json!({"name": property["title"], "parameters": property["connect.parameters"]}),
            )
        };
        object["properties"].as_object().into_iter().flatten().map(declare).collect()
    }
}

/// `None` where the values must tell.
fn kind(property: &Value) -> Option<TypeKind> {
    let listed =
        Vec::from_iter(property["type"].as_array().into_iter().flatten().filter(|kind| *kind != "null"));
    let name = if let [only] = listed[..] { only } else { &property["type"] };
    let refined = property["connect.type"].as_str().or(property["format"].as_str()).unwrap_or_default();
    Some(match (name.as_str()?, refined) {
        ("boolean", _) => TypeKind::Boolean,
        ("integer", "int8" | "int16" | "int32") => TypeKind::Int,
        ("integer", _) => TypeKind::BigInt,
        ("number", "float32") => TypeKind::Float,
        ("number", _) => TypeKind::Double,
        ("string", "bytes") => TypeKind::BYTES,
        ("string", "date") => TypeKind::Date,
        ("string", "date-time") => TypeKind::TimestampLtz(6),
        ("string", _) => TypeKind::STRING,
        _ => return None,
    })
}
