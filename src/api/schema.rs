//! Checks a spec against the CRD's own schema, so that the command line has the API server's limits.
//!
//! Messages never quote a value: a password may have been pasted into any field.

use std::sync::LazyLock;

use kube::CustomResourceExt;
use serde_json::{Map, Value, json};

use super::{CdcStream, rules};

/// An oversized manifest must not make an oversized message.
const MAX_FAULTS: usize = 100;
const MAX_PATH_BYTES: usize = 512;

static SPEC: LazyLock<Value> = LazyLock::new(|| {
    json!(CdcStream::crd().spec.versions[0].schema)["openAPIV3Schema"]["properties"]["spec"].take()
});

/// The first ways in which a CdcStream's `spec` breaks the schema, as `path: what is wrong`.
pub fn faults(spec: &Value) -> Vec<String> {
    let mut faults = Faults::default();
    faults.check(&SPEC, spec, "spec");
    faults.0
}

#[derive(Default)]
struct Faults(Vec<String>);

impl Faults {
    fn add(&mut self, path: &str, fault: &str) {
        if self.0.len() < MAX_FAULTS {
            let path = &path[..path.floor_char_boundary(MAX_PATH_BYTES)];
            self.0.push(format!("{path}: {fault}"));
        }
    }

    fn check(&mut self, schema: &Value, value: &Value, path: &str) {
        if self.0.len() == MAX_FAULTS {
            return;
        }
        match (schema["type"].as_str().unwrap_or_default(), value) {
            ("object", Value::Object(fields)) => self.object(schema, fields, path),
            ("array", Value::Array(items)) => self.list(schema, items, path),
            ("string", Value::String(text)) => self.text(schema, text, path),
            // A quantity, which alone has no type.
            ("", Value::String(text)) => self.text(schema, text, path),
            ("", Value::Number(number)) if number.is_u64() => {}
            ("integer", _) => match value.as_u64() {
                Some(number) => self.range(schema, ["minimum", "maximum"], number, "", path),
                None => self.add(path, "must be a whole number, 0 or more"),
            },
            ("boolean", Value::Bool(_)) => {}
            ("boolean", _) => self.add(path, "must be true or false"),
            ("object", _) => self.add(path, "must be a mapping"),
            ("array", _) => self.add(path, "must be a list"),
            _ => self.add(path, "must be a string"),
        }
    }

    fn object(&mut self, schema: &Value, fields: &Map<String, Value>, path: &str) {
        if let Some(each) = schema.get("additionalProperties") {
            for (name, value) in fields {
                self.check(each, value, &format!("{path}.{name}"));
            }
        }
        let Some(known) = schema["properties"].as_object() else { return };
        for (name, value) in fields {
            let path = format!("{path}.{name}");
            match known.get(name) {
                Some(schema) => self.check(schema, value, &path),
                None => {
                    let names: Vec<_> = known.keys().map(String::as_str).collect();
                    self.add(&path, &format!("unknown field (known: {})", names.join(", ")));
                }
            }
        }
        for name in strings(&schema["required"]) {
            if !fields.contains_key(name) {
                self.add(&format!("{path}.{name}"), "is required");
            }
        }
    }

    fn list(&mut self, schema: &Value, items: &[Value], path: &str) {
        self.range(schema, ["minItems", "maxItems"], items.len() as u64, " item(s)", path);
        // The search for duplicates is quadratic.
        let max_items = schema["maxItems"].as_u64().map_or(usize::MAX, |limit| limit as usize);
        for (index, item) in items.iter().enumerate().take(max_items) {
            let path = format!("{path}[{index}]");
            self.check(&schema["items"], item, &path);
            if schema["x-kubernetes-list-type"] == "set" && items[..index].contains(item) {
                self.add(&path, "is a duplicate");
            }
        }
    }

    fn text(&mut self, schema: &Value, text: &str, path: &str) {
        let length = text.chars().count() as u64;
        self.range(schema, ["minLength", "maxLength"], length, " character(s)", path);
        if schema["maxLength"].as_u64().is_some_and(|limit| length > limit) {
            return;
        }
        let choices = strings(&schema["enum"]);
        if !choices.is_empty() && !choices.contains(&text) {
            self.add(path, &format!("must be one of: {}", choices.join(", ")));
        }
        match schema["pattern"].as_str().filter(|pattern| !rules::matches(pattern, text)) {
            Some(rules::SPAN) => self.add(path, "must be a duration such as 30s, 5m, 1h30m or 2d"),
            Some(rules::QUANTITY) => self.add(path, "must be a quantity such as 500m or 256Mi"),
            Some(pattern) => self.add(path, &format!("must match {pattern}")),
            None => {}
        }
    }

    fn range(&mut self, schema: &Value, limits: [&str; 2], found: u64, unit: &str, path: &str) {
        let [least, most] = limits.map(|limit| schema[limit].as_f64().map(|limit| limit as u64));
        if let Some(least) = least.filter(|least| found < *least) {
            self.add(path, &format!("needs at least {least}{unit}"));
        }
        if let Some(most) = most.filter(|most| found > *most) {
            self.add(path, &format!("takes at most {most}{unit}"));
        }
    }
}

fn strings(list: &Value) -> Vec<&str> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str).collect()
}
