//! Limits on a YAML or JSON file, checked in one streaming pass before it is loaded.
//!
//! A small file can take unbounded time or memory to load, by deep nesting or by aliases.

use std::collections::HashMap;

use granit_parser::{ErrorKind, Event, Parser};
use serde::de::IgnoredAny;

/// Also the limit on all strings together, with aliases expanded.
pub const MAX_FILE_MIB: usize = 32;
/// Scalars, mapping keys, lists and mappings. A stream of 1,000 tables has about 10,000.
const MAX_VALUES: usize = 500_000;
/// Below the recursion limits of the loaders.
const MAX_DEPTH: usize = 100;

/// The size of a YAML node with its aliases expanded.
#[derive(Debug, Clone, Copy, Default)]
struct Size {
    value_count: usize,
    byte_count: usize,
}

/// Whether `text` is a sequence of JSON values. It allocates none of them.
pub fn is_json(text: &str) -> bool {
    serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>().all(|value| value.is_ok())
}

/// The error is a clause that names the exceeded limit.
pub fn check_json_limits(text: &str) -> Result<(), String> {
    let mut value_count = 0;
    let mut depth = 0_usize;
    let mut is_in_string = false;
    let mut bytes = text.bytes();
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => is_in_string = !is_in_string,
            b'\\' => _ = bytes.next(),
            _ if is_in_string => {}
            b'[' | b'{' => {
                depth += 1;
                value_count += 1;
            }
            b']' | b'}' => depth = depth.saturating_sub(1),
            b',' | b':' => value_count += 1,
            // Between top-level values.
            _ if depth == 0 => value_count += 1,
            _ => {}
        }
        check_limits(Size { value_count, byte_count: 0 }, depth)?;
    }
    Ok(())
}

/// The error is a clause that names the exceeded limit, or the syntax error that ended the check.
pub fn check_yaml_limits(text: &str) -> Result<(), String> {
    let mut total = Size::default();
    let mut anchor_sizes: HashMap<usize, Size> = HashMap::new();
    // For each open collection, its anchor id and `total` at its start. Id 0 means no anchor.
    let mut open_collections: Vec<(usize, Size)> = Vec::new();
    for event in Parser::new_from_str(text) {
        let (event, _) = event.map_err(|error| match error.kind() {
            ErrorKind::RecursionLimitExceeded => describe_depth_limit(),
            _ => format!("is neither YAML nor JSON: {error}"),
        })?;
        let added = match event {
            Event::Scalar(scalar, _, anchor_id, _) => {
                let size = Size { value_count: 1, byte_count: scalar.len() };
                anchor_sizes.insert(anchor_id, size);
                size
            }
            Event::SequenceStart(_, anchor_id, _) | Event::MappingStart(_, anchor_id, _) => {
                open_collections.push((anchor_id, total));
                Size { value_count: 1, byte_count: 0 }
            }
            Event::SequenceEnd | Event::MappingEnd => {
                let (anchor_id, start) = open_collections.pop().unwrap_or_default();
                let size = Size {
                    value_count: total.value_count - start.value_count,
                    byte_count: total.byte_count - start.byte_count,
                };
                anchor_sizes.insert(anchor_id, size);
                continue;
            }
            // An anchor with no size yet is still open, so it contains its own alias.
            Event::Alias(anchor_id) => {
                *anchor_sizes.get(&anchor_id).ok_or_else(describe_depth_limit)?
            }
            _ => continue,
        };
        total.value_count += added.value_count;
        total.byte_count += added.byte_count;
        check_limits(total, open_collections.len())?;
    }
    Ok(())
}

fn check_limits(total: Size, depth: usize) -> Result<(), String> {
    if depth > MAX_DEPTH {
        Err(describe_depth_limit())
    } else if total.value_count > MAX_VALUES {
        Err(format!("has more than {MAX_VALUES} values"))
    } else if total.byte_count > MAX_FILE_MIB << 20 {
        Err(format!("is larger than {MAX_FILE_MIB} MiB with its aliases expanded"))
    } else {
        Ok(())
    }
}

fn describe_depth_limit() -> String {
    format!("is nested more than {MAX_DEPTH} levels deep")
}
