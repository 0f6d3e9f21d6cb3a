//! The stream's manifest, and a person's edits to it.

use std::sync::LazyLock;

use serde_json::json;

use super::database::TABLES;
use super::world::World;
use crate::api::CdcStream;
use crate::api::stream::{CdcStreamSpec, Promotion, Table};
use crate::config::StreamConfig;

static STREAM: LazyLock<CdcStream> = LazyLock::new(|| {
    let connection = json!({"connection": {"secretKeyRef": {"name": "db", "key": "url"}}});
    let stream = json!({
        "metadata": {"name": "orders", "namespace": "shop", "uid": "stream", "generation": 1},
        "spec": {
            "source": {"postgres": connection},
            "sink": {"postgres": connection},
            "tables": [table(TABLES[0])],
            "retention": {"probeInterval": "1m"},
        },
    });
    serde_json::from_value(stream).unwrap()
});

fn table(name: &str) -> Table {
    serde_json::from_value(json!({"name": name})).unwrap()
}

pub fn random() -> CdcStream {
    let mut stream = STREAM.clone();
    let spec = &mut stream.spec;
    spec.tables = TABLES[..fastrand::usize(1..=TABLES.len())].iter().map(|it| table(it)).collect();
    spec.resync.headroom_rows = [Some(0), Some(2), None][fastrand::usize(..3)];
    if fastrand::u8(..3) == 0 {
        spec.resync.promotion = Promotion::Manual;
    }
    stream
}

/// As [`CdcStream::config`], whose validation would take most of a run's time.
pub fn config(spec: &CdcStreamSpec) -> StreamConfig {
    static CONFIG: LazyLock<StreamConfig> = LazyLock::new(|| STREAM.config().unwrap());
    StreamConfig {
        tables: spec.tables.iter().cloned().map(Into::into).collect(),
        headroom_rows: spec.resync.headroom_rows,
        ..CONFIG.clone()
    }
}

pub fn names(spec: &CdcStreamSpec) -> Vec<String> {
    spec.tables.iter().map(|table| table.name.clone()).collect()
}

/// Adds, removes, holds or releases a table.
pub fn edit(spec: &mut CdcStreamSpec, world: &mut World) {
    let name = TABLES[fastrand::usize(..TABLES.len())];
    let may_harm = world.weather.mishaps.iter().any(|mishap| mishap.does_harm());
    match spec.tables.iter().position(|table| table.name == name) {
        None => spec.tables.push(table(name)),
        Some(_) if !may_harm => return,
        Some(index) => {
            world.is_harmed = true;
            if spec.tables.len() > 1 && fastrand::bool() {
                spec.tables.remove(index);
            } else {
                spec.tables[index].hold ^= true;
            }
        }
    }
    let tables: Vec<_> = spec.tables.iter().map(|table| (&table.name, table.hold)).collect();
    world.note(format_args!("the manifest's tables, and whether held: {tables:?}"));
}

/// What a person does to get a stream going for good.
pub fn release_all(spec: &mut CdcStreamSpec) {
    spec.tables.iter_mut().for_each(|table| table.hold = false);
    spec.suspend = false;
}
