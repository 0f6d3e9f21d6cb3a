//! Fingerprints of all that can change a table's contents without a change in the WAL.
//!
//! These changes are proved harmless, and so change no marker:
//!
//! - A column is added, renamed or widened in place. The decoder checks that each row's columns
//!   are the table's own, in their order.
//! - A table that the publication names is rewritten with no change of columns, as by `VACUUM FULL`.
//!   PostgreSQL refuses to make such a table unlogged.
//! - A partition is created empty, and has kept its first file.
//!
//! A catalog row's `xmin` is its version: it also shows a change that was undone.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::PostgresSource;
use super::catalog::oid_of;
use crate::error::Result;
use crate::model::{Lineage, Table};
use crate::names::fingerprint;

const PUBLICATION: &str = "publication";
const PUBLICATION_OWNER: &str = "publication owner";
const COLUMN_DEFINITIONS: &str = "column definitions";

/// Types whose text is the name of another object, each with the catalog that has the names.
const NAME_TYPES: [(&str, &str); 12] = [
    ("regclass", "pg_class WHERE relpersistence <> 't'"),
    ("regtype", "pg_type"),
    ("regproc", "pg_proc"),
    ("regprocedure", "pg_proc"),
    ("regoper", "pg_operator"),
    ("regoperator", "pg_operator"),
    ("regconfig", "pg_ts_config"),
    ("regdictionary", "pg_ts_dict"),
    ("regcollation", "pg_collation"),
    ("regnamespace", "pg_namespace"),
    ("regrole", "pg_roles"),
    ("aclitem", "pg_roles"),
];

/// A JSON [`CatalogVersions`] for the relation `c`, in a query that has the CTE `publication`.
pub fn build_versions_query(server_version: u32) -> String {
    let name_cases: String = NAME_TYPES
        .iter()
        .map(|&(name, catalog)| {
            let cast = if name == "aclitem" { "regrole" } else { name };
            format!(
                " WHEN t.oid = '{name}'::regtype THEN (SELECT md5(string_agg(oid || oid::{cast}::text, ',' ORDER BY oid)) FROM {catalog})"
            )
        })
        .collect();
    let tracked_names =
        NAME_TYPES.map(|(name, _)| name).into_iter().chain(["money", "inet", "oid"]);
    let tracked_types =
        Vec::from_iter(tracked_names.map(|name| format!("{name},_{name}"))).join(",");
    let multirange = if server_version >= 140_000 {
        "UNION ALL SELECT rngtypid FROM pg_range WHERE rngmultitypid = t.oid"
    } else {
        ""
    };
    let schema_memberships = if server_version >= 150_000 {
        "UNION ALL SELECT s.oid::text FROM pg_class a JOIN pg_publication_namespace s ON s.pnnspid = a.relnamespace
            WHERE a.oid = member.oid AND s.pnpubid = p.oid"
    } else {
        ""
    };
    // A column can become inet or oid with no rewrite, and its logged values then print differently.
    format!(
        r#"json_build_object('publication', (SELECT version FROM publication), 'owner', (SELECT owner FROM publication),
        'types', (WITH RECURSIVE used(attnum, oid) AS (
                SELECT attnum, atttypid FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0
                    AND (atttypid >= 10000 OR atttypid = ANY ('{{{tracked_types}}}'::regtype[]::oid[]))
                UNION SELECT used.attnum, nested.oid FROM used, LATERAL (SELECT * FROM pg_type WHERE oid = used.oid OFFSET 0) t,
                    LATERAL (SELECT t.typbasetype UNION ALL SELECT t.typelem
                        UNION ALL SELECT atttypid FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0
                        UNION ALL SELECT rngsubtype FROM pg_range WHERE rngtypid = t.oid {multirange}) nested(oid)
                    WHERE nested.oid <> 0)
            SELECT coalesce(json_agg(json_build_object('column', attnum, 'is_money', t.oid = 'money'::regtype, 'version', CASE
                WHEN t.typtype = 'e' THEN (SELECT md5(string_agg(oid || '.' || xmin, ',' ORDER BY oid)) FROM pg_enum WHERE enumtypid = t.oid)
                WHEN t.typtype = 'c' THEN (SELECT md5(string_agg(xmin::text, ',' ORDER BY f.attnum)) FROM pg_attribute f WHERE attrelid = t.typrelid AND f.attnum > 0)
                WHEN t.typtype = 'b' AND t.oid >= 10000 AND t.typelem = 0 THEN (SELECT xmin::text FROM pg_proc WHERE oid = t.typoutput)
                WHEN t.oid IN ('inet'::regtype, 'oid'::regtype) THEN t.oid::text {name_cases} END) ORDER BY attnum, t.oid), '[]')
            FROM used, LATERAL (SELECT * FROM pg_type WHERE oid = used.oid OFFSET 0) t),
        'partitions', (SELECT coalesce(json_agg(l.oid || '/' || i.xmin || '/' || l.relfilenode ORDER BY l.oid), '[]')
            FROM pg_partition_tree(c.oid) tree JOIN pg_class l ON l.oid = tree.relid JOIN pg_inherits i ON i.inhrelid = l.oid
            WHERE c.relkind = 'p' AND l.oid <> c.oid AND (l.relfilenode NOT IN (0, l.oid)
                OR NOT i.xmin = (SELECT xmin FROM pg_attribute WHERE attrelid = l.oid AND attnum = -1))),
        'has_one_column_order', c.relkind <> 'p' OR (SELECT count(DISTINCT ARRAY(SELECT attname FROM pg_attribute
                WHERE attrelid = tree.relid AND attnum > 0 AND NOT attisdropped ORDER BY attnum)) = 1 FROM pg_partition_tree(c.oid) tree),
        'memberships', ARRAY(SELECT membership.version
            FROM publication p, (SELECT c.oid UNION SELECT relid FROM pg_partition_ancestors(c.oid)) member(oid), LATERAL (
                SELECT xmin::text FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = member.oid AND refclassid = 'pg_namespace'::regclass
                UNION ALL SELECT xmin::text FROM pg_inherits WHERE inhrelid = member.oid
                UNION ALL SELECT oid::text FROM pg_publication_rel WHERE prrelid = member.oid AND prpubid = p.oid
                {schema_memberships}) membership(version)
            WHERE NOT EXISTS (SELECT FROM pg_publication_rel WHERE prrelid = c.oid AND prpubid = p.oid) ORDER BY 1))"#
    )
}

#[derive(Debug, Clone, Deserialize)]
pub struct CatalogVersions {
    publication: Option<String>,
    owner: Option<String>,
    /// Each type that a column has or contains, at any depth, whose text form can change.
    types: Vec<TypeVersion>,
    /// The partitions that were attached with rows, or rewritten.
    partitions: Vec<String>,
    /// Whether every partition has the table's own order of columns.
    has_one_column_order: bool,
    /// What publishes a table that the publication does not name: its schema or an ancestor.
    memberships: Vec<String>,
}

#[derive(Debug, Clone, Deserialize)]
struct TypeVersion {
    column: u32,
    is_money: bool,
    version: Option<String>,
}

/// What the markers need of a table beside its [`CatalogVersions`].
pub struct TableFacts<'a> {
    pub streamed_columns: BTreeSet<u32>,
    pub dropped_column_count: u32,
    /// Whether the log has columns that are not streamed.
    pub has_excluded_columns: bool,
    /// None: the publication names the table.
    pub storage: Option<u32>,
    /// The oldest constraint or index that keeps the key unique.
    pub key_index: Option<u32>,
    /// Published through its root, a partition's truncation is not in the log, but its file is new.
    pub partition_files: Vec<(u32, u32)>,
    pub partition_memberships: Vec<u32>,
    pub definition: &'a str,
}

fn hash_json(value: impl Serialize) -> String {
    fingerprint(&serde_json::json!(value).to_string())
}

impl CatalogVersions {
    pub fn contains_money(&self, column: u32) -> bool {
        self.types.iter().any(|used| used.column == column && used.is_money)
    }

    pub fn build_markers(&self, table: &TableFacts<'_>) -> BTreeMap<String, String> {
        let types: Vec<_> = (self.types.iter())
            .filter(|used| table.streamed_columns.contains(&used.column))
            .filter_map(|used| Some((used.column, used.version.as_ref()?)))
            .collect();
        let is_positional = self.has_one_column_order && !table.has_excluded_columns;
        let definitions = if is_positional { "" } else { table.definition };
        let markers = [
            (PUBLICATION, self.publication.clone().unwrap_or_default()),
            (PUBLICATION_OWNER, self.owner.clone().unwrap_or_default()),
            (
                "publication membership",
                hash_json((&self.memberships, &table.partition_memberships)),
            ),
            ("storage", table.storage.unwrap_or(0).to_string()),
            ("partitions", hash_json(&self.partitions)),
            ("dropped columns", table.dropped_column_count.to_string()),
            (COLUMN_DEFINITIONS, definitions.to_owned()),
            ("column types", hash_json(types)),
            ("key index", table.key_index.unwrap_or(0).to_string()),
        ];
        let partition_files = (table.partition_files.iter())
            .map(|(oid, file)| (format!("storage of partition {oid}"), file.to_string()));
        markers
            .into_iter()
            .map(|(name, value)| (name.to_owned(), value))
            .chain(partition_files)
            .collect()
    }
}

/// Whether the log's columns are just the table's, in its order. Otherwise the decoder cannot check
/// them, and any change of a column changes a marker.
pub fn has_positional_columns(lineage: &Lineage) -> bool {
    lineage.markers.get(COLUMN_DEFINITIONS).is_some_and(String::is_empty)
}

/// A new owner gives the publication a new row version, as a change of its options does.
pub fn is_owner_change(known: &Lineage, found: &Lineage) -> bool {
    let changed = known.list_changed_markers(found);
    changed == [PUBLICATION, PUBLICATION_OWNER] && known.definition == found.definition
}

impl PostgresSource {
    /// A transaction holds its write lock until it ends, a prepared one too.
    pub(super) async fn query_open_writers(
        &self,
        tables: &[Arc<Table>],
    ) -> Result<BTreeSet<String>> {
        let lineages = tables.iter().map(|table| &table.shape.lineage);
        let marks = lineages.flat_map(|lineage| lineage.parts.iter().chain([&lineage.id]));
        let oids = serde_json::json!(Vec::from_iter(marks.map(|mark| oid_of(mark))));
        let sql = "WITH locks AS MATERIALIZED (SELECT * FROM pg_locks WHERE granted)
            SELECT DISTINCT to_json(transactionid::text)::text FROM locks
            WHERE locktype = 'transactionid' AND mode = 'ExclusiveLock' AND virtualtransaction IN (
                SELECT virtualtransaction FROM locks WHERE mode = 'RowExclusiveLock'
                    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
                    AND relation IN (SELECT json_array_elements_text($1::json)::oid))";
        Ok(BTreeSet::from_iter(self.client.json(sql, &[&oids.to_string()]).await?))
    }
}
