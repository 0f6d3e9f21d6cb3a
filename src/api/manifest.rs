//! Finds a CdcStream in a manifest as people have them.

use kube::Resource;
use serde::Deserialize;
use serde_json::{Value, json};

use super::input_limits::{check_json_limits, check_yaml_limits, is_json};
use super::rules::{invalid, refuse};
use super::{CdcStream, schema};
use crate::error::{Error, Result};

/// Reads YAML or JSON, passes over documents of other kinds, and validates the stream that it finds.
/// Among several, `name` chooses one, as `name` or `namespace/name`.
pub fn parse(text: &str, name: Option<&str>) -> Result<CdcStream> {
    let stream = read(choose(streams(text)?, name)?)?;
    stream.config()?;
    Ok(stream)
}

/// Every stream, with its spec's shape checked.
pub fn parse_all(text: &str) -> Result<Vec<CdcStream>> {
    streams(text)?.into_iter().map(read).collect()
}

fn streams(text: &str) -> Result<Vec<Value>> {
    let mut streams = Vec::new();
    for document in documents(text.trim_start_matches('\u{feff}'))? {
        collect_streams(document, &mut streams);
    }
    Ok(streams)
}

fn documents(text: &str) -> Result<Vec<Value>> {
    // JSON first: YAML takes neither its surrogate pairs nor several objects in a row.
    let refuse_input = |cause: String| invalid(format!("the manifest {cause}"));
    if is_json(text) {
        check_json_limits(text).map_err(refuse_input)?;
        if let Ok(documents) = serde_json::Deserializer::from_str(text).into_iter().collect() {
            return Ok(documents);
        }
    }
    check_yaml_limits(text).map_err(refuse_input)?;
    let mut documents = Vec::new();
    for document in yaml_serde::Deserializer::from_str(text) {
        let mut value = yaml_serde::Value::deserialize(document).map_err(unreadable)?;
        value.apply_merge().map_err(unreadable)?;
        // What JSON cannot hold, such as a list as a key, is not a Kubernetes object.
        documents.extend(serde_json::to_value(value).ok());
    }
    Ok(documents)
}

fn unreadable(error: yaml_serde::Error) -> Error {
    invalid(format!("the manifest is neither YAML nor JSON: {error}"))
}

fn collect_streams(mut document: Value, streams: &mut Vec<Value>) {
    match document["kind"].as_str() {
        Some("CdcStream") => streams.push(document),
        Some("List" | "CdcStreamList") => {
            if let Value::Array(items) = document["items"].take() {
                items.into_iter().for_each(|item| collect_streams(item, streams));
            }
        }
        _ => {}
    }
}

fn choose(mut streams: Vec<Value>, wanted: Option<&str>) -> Result<Value> {
    let full_name = |stream: &Value| {
        let field = |name| stream["metadata"][name].as_str();
        format!("{}/{}", field("namespace").unwrap_or("default"), field("name").unwrap_or_default())
    };
    if streams.is_empty() {
        return Err(invalid("the manifest has no document of kind CdcStream"));
    }
    let found = streams.iter().map(full_name).collect::<Vec<_>>().join(", ");
    if let Some(wanted) = wanted {
        streams.retain(|it| it["metadata"]["name"] == wanted || full_name(it) == wanted);
    }
    let message = match (streams.len(), wanted) {
        (1, _) => return Ok(streams.remove(0)),
        (0, Some(wanted)) => format!("the manifest has no CdcStream {wanted}, only {found}"),
        _ => format!("the manifest has several CdcStreams: {found}"),
    };
    Err(Error::refused("InvalidManifest", message, "Choose one with --stream."))
}

fn read(mut document: Value) -> Result<CdcStream> {
    drop_nulls(&mut document);
    let mut faults = Vec::new();
    let version = CdcStream::api_version(&());
    if document["apiVersion"] != *version {
        faults.push(format!("apiVersion: must be {version}"));
    }
    for field in document.as_object().into_iter().flat_map(|fields| fields.keys()) {
        if !["apiVersion", "kind", "metadata", "spec", "status"].contains(&field.as_str()) {
            faults.push(format!("{field}: unknown field"));
        }
    }
    let (name, namespace) = (&document["metadata"]["name"], &document["metadata"]["namespace"]);
    if name.as_str().is_none_or(str::is_empty) {
        faults.push("metadata.name: is required, as a string".to_owned());
    }
    if !namespace.is_null() && !namespace.is_string() {
        faults.push("metadata.namespace: must be a string".to_owned());
    }
    faults.extend(schema::faults(&document["spec"]));
    refuse(faults)?;

    let metadata = json!({"name": name, "namespace": namespace});
    serde_path_to_error::deserialize(json!({"metadata": metadata, "spec": document["spec"]}))
        .map_err(|error| invalid(error.to_string()))
}

/// A field that is null is absent, as it is to the API server.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::config::{Budget, SinkConfig, SourceConfig};

    const ORDERS: &str = "\
apiVersion: tidemark.dev/v1alpha1
kind: CdcStream
metadata: {name: orders}
spec:
  source: {postgres: {}}
  sink: {clickhouse: {}}
  tables: [{name: public.orders}]
";

    fn with(field: &str, yaml: &str) -> Result<CdcStream> {
        let mut stream: Value = yaml_serde::from_str(ORDERS).unwrap();
        stream["spec"][field] = yaml_serde::from_str(yaml).unwrap();
        parse(&stream.to_string(), None)
    }

    fn with_url(url: &str) -> Result<CdcStream> {
        with("source", &format!("postgres: {{connection: {{url: '{url}'}}}}"))
    }

    #[test]
    fn defaults_apply() {
        let config = parse(ORDERS, None).unwrap().config().unwrap();
        assert_eq!(config.id, "default/orders");
        assert_eq!((config.budget, config.headroom_rows), (Budget::default(), None));
        assert!(matches!(config.sink, Some(SinkConfig::ClickHouse { .. })));
        let SourceConfig::Postgres { slot, publication, .. } = config.source else { panic!() };
        assert!(slot.starts_with("tidemark_default_orders_") && slot == publication);

        let budget = with("retention", "catchUp: 1d30m").unwrap().config().unwrap().budget;
        assert_eq!(budget, Budget { catch_up: Duration::from_mins(1470), ..Budget::default() });
    }

    #[test]
    fn manifests_as_people_have_them_give_the_same_stream() {
        let mut live: Value = yaml_serde::from_str(ORDERS).unwrap();
        live["status"] = json!({"state": "FromAnotherVersion"});
        live["metadata"]["managedFields"] = json!([{"fieldsV1": {"f:spec": {}}}]);
        let list = json!({"kind": "List", "items": [{"kind": "Secret"}, live]});
        for text in [
            format!("\u{feff}{}", ORDERS.replace('\n', "\r\n")),
            format!(
                "---\n# Source: a.yaml\n---\nkind: ConfigMap\ndata: {{1: a}}\n---\n{ORDERS}---\n"
            ),
            format!("{ORDERS}  retention:\n"),
            format!("just text\n---\n{ORDERS}"),
            list.to_string(),
            yaml_serde::to_string(&list).unwrap(),
        ] {
            assert_eq!(parse(&text, None), Ok(parse(ORDERS, None).unwrap()), "{text}");
        }
    }

    #[test]
    fn several_streams_need_a_name() {
        let both = format!("{ORDERS}---\n{}", ORDERS.replace("orders}\n", "b, namespace: shop}\n"));
        assert!(parse(&both, None).unwrap_err().remedy.contains("--stream"));
        assert_eq!(parse(&both, Some("b")).unwrap().id(), "shop/b");
        assert_eq!(parse(&both, Some("default/orders")).unwrap().id(), "default/orders");
        assert!(parse(&both, Some("c")).unwrap_err().message.contains("default/orders, shop/b"));
    }

    #[test]
    fn what_is_no_stream_is_refused() {
        for text in ["", "kind: Secret", "a: [", "\0", "kind: CdcStream", "[1]"] {
            assert_eq!(parse(text, None).unwrap_err().reason, "InvalidManifest", "{text}");
        }
    }

    #[test]
    fn each_fault_names_its_field() {
        let secret = "{name: db, key: k}";
        let sink = |connection: &str| format!("postgres: {{connection: {{{connection}}}}}");
        for (field, yaml, fault) in [
            ("suspnd", "true", "spec.suspnd: unknown field"),
            ("suspend", "'yes'", "spec.suspend: must be true or false"),
            ("source", "{}", "spec.source: set exactly one"),
            ("source", "postgres: {slot: My-Slot}", "spec.source.postgres.slot: must match"),
            ("sink", "{postgres: {}, clickhouse: {}}", "spec.sink: set exactly one"),
            ("sink", &sink(""), "spec.sink.postgres.connection: set exactly one"),
            ("sink", &sink(&format!("url: u, secretKeyRef: {secret}")), "connection: set exactly"),
            ("sink", &sink(&format!("passwordRef: {secret}, secretKeyRef: {secret}")), "go with"),
            (
                "sink",
                &sink(&format!("url: u, tls: {{cert: {secret}}}")),
                "connection.tls: set both",
            ),
            ("sink", &sink("secretKeyRef: {name: db}"), "secretKeyRef.key: is required"),
            ("tables", "[]", "spec.tables: needs at least 1"),
            ("tables", "[{name: ''}]", "spec.tables[0].name: needs at least 1"),
            ("tables", "[{name: a}, {name: b, exlude: [c]}]", "spec.tables[1].exlude: unknown"),
            ("tables", "[{name: a}, {name: a}]", "spec.tables[1].name: duplicate"),
            ("tables", "[{name: a}, {name: b, target: a}]", "spec.tables[1].target:"),
            ("tables", "[{name: a, include: [b], exclude: [c]}]", "spec.tables[0]: set include or"),
            ("tables", "[{name: a, key: [b], exclude: [b]}]", "spec.tables[0].exclude: must not"),
            ("tables", "[{name: a, key: [b], include: [c]}]", "spec.tables[0].include: must name"),
            ("tables", "[{name: a, key: [b, b]}]", "spec.tables[0].key[1]: is a duplicate"),
            ("retention", "catchUp: soon", "spec.retention.catchUp: must be a duration"),
            ("retention", "probeInterval: 0s", "spec.retention.probeInterval: must be at least"),
            ("pods", "image: mine", "spec.pods.image: unknown field"),
            (
                "pods",
                "resources: {limits: {cpu: 1, memory: 1GB}}",
                "limits.memory: must be a quantity",
            ),
            ("pods", "nodeSelector: {fast: true}", "spec.pods.nodeSelector.fast: must be a string"),
            ("resync", "promotion: manual", "spec.resync.promotion: must be one of"),
            ("resync", "headroomRows: -1", "spec.resync.headroomRows: must be a whole number"),
        ] {
            let message = with(field, yaml).unwrap_err().message;
            assert!(message.contains(fault), "{yaml}: {message}");
        }
    }

    #[test]
    fn a_guard_is_refused_whatever_would_change_its_source() {
        let guard = ORDERS
            .replace("sink: {clickhouse: {}}", "external: {slot: {}}")
            .replace("postgres: {}", "postgres: {slot: debezium}");
        assert!(parse(&guard.replace("  tables: [{name: public.orders}]\n", ""), None).is_ok());
        for (manifest, fault) in [
            (format!("{guard}  deletionPolicy: Delete"), "spec.external: only watches"),
            (format!("{guard}  retention: {{giveUpSlotAt: 1Gi}}"), "spec.external: only watches"),
            (format!("{guard}  sink: {{postgres: {{}}}}"), "spec: set exactly one of: sink"),
            (guard.replace("slot: debezium", ""), "must name the other tool's slot"),
            (guard.replace("slot: {}", ""), "spec.external: set exactly one"),
            (guard.replace("slot: {}", "slot: {}, target: {clickhouse: {}}"), "postgres or redis"),
            (
                guard.replace("slot: {}", "redis: {connection: {url: 'redis://a:b@c'}}"),
                "spec.external.redis.connection.url: must not hold a password",
            ),
            (ORDERS.replace("  tables: [{name: public.orders}]\n", ""), "spec.tables: is required"),
        ] {
            let message = parse(&manifest, None).unwrap_err().message;
            assert!(message.contains(fault), "{manifest}: {message}");
        }
    }

    #[test]
    fn a_password_in_a_url_is_refused_and_not_repeated() {
        for url in [
            "postgres://app:hunter2@db/shop",
            "postgres://app:hunter2/#@db/shop",
            "postgres://app:hunter2?@db/shop",
            "http://db:8123/?user=app&password=hunter2",
            "host=db Password = hunter2",
        ] {
            let message = with_url(url).unwrap_err().to_string();
            assert!(message.contains("connection.url: must not hold a password"), "{url}");
            assert!(!message.contains("hunter2"));
        }
        for url in ["postgres://app@db:5432/shop", "postgres://[::1]:5432/shop?user=app@tenant"] {
            assert!(with_url(url).is_ok(), "{url}");
        }
    }
}
