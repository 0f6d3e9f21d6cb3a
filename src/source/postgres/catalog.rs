//! The manifest's tables as the catalog has them: columns, key and lineage.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::Deserialize;

use super::markers::{CatalogVersions, TableFacts, build_versions_query};
use super::{PostgresSource, money, text};
use crate::config::TableConfig;
use crate::error::{Error, Result};
use crate::model::{Column, Interned, Kind, Lineage, Shape, Table};
use crate::names;
use crate::pg::types::{COLUMNS_OF_C, CatalogColumn, UNIQUE_INDEXES_OF_C, UniqueIndex, native};
use crate::pg::{identifier, qualified};

// SQL comments, so that a fix can be run as it is printed.
const REWRITE_NOTE: &str =
    "-- That rewrites the table, and locks it against reads and writes until it ends";
const INDEX_NOTE: &str =
    "-- That locks the table against reads and writes while the index is built";
const IDENTITY_NOTE: &str = "-- That takes a brief exclusive lock, and changes the old values that the table's other subscribers receive";

/// $1 is a JSON array of [schema, name] pairs; $2 is the publication.
fn query(server_version: u32) -> String {
    let versions = build_versions_query(server_version);
    format!(
        r#"WITH publication AS (SELECT p.oid, p.xmin::text AS version, p.pubowner::text AS owner, p.pubviaroot FROM pg_publication p WHERE pubname = $2),
        published AS MATERIALIZED (SELECT format('%I.%I', schemaname, tablename)::regclass::oid AS oid, to_jsonb(t) AS entry
            FROM pg_publication_tables t WHERE pubname = $2 AND has_schema_privilege(schemaname, 'USAGE'))
        SELECT json_build_object('oid', c.oid::int8, 'schema', n.nspname, 'name', c.relname, 'kind', c.relkind,
            'logged', c.relpersistence = 'p', 'identity', c.relreplident, 'last_column', c.relnatts,
            'rows', c.reltuples::float8, 'storage', c.relfilenode::int8, 'owner', pg_get_userbyid(c.relowner),
            'owned', pg_has_role(c.relowner, 'USAGE'), 'schema_usable', has_schema_privilege(n.oid, 'USAGE'),
            'hides_rows', row_security_active(c.oid),
            'ancestors', ARRAY(SELECT relid::oid::int8 FROM pg_partition_ancestors(c.oid) WHERE relid <> c.oid),
            'publication', (SELECT p.oid::text FROM publication p), 'versions', {versions},
            'via_root', coalesce((SELECT pubviaroot FROM publication), false),
            'membership', (SELECT r.oid::int8 FROM pg_publication_rel r, publication p WHERE r.prpubid = p.oid AND r.prrelid = c.oid),
            'published', (SELECT entry FROM published WHERE published.oid = c.oid LIMIT 1),
            'named_partitions', (SELECT coalesce(json_agg(json_build_object('oid', r.prrelid::int8, 'membership', r.oid::int8,
                    'published', (SELECT entry FROM published WHERE published.oid = r.prrelid LIMIT 1)) ORDER BY r.oid), '[]')
                FROM pg_partition_tree(c.oid) tree JOIN pg_publication_rel r ON r.prrelid = tree.relid JOIN publication p ON p.oid = r.prpubid
                WHERE c.relkind = 'p' AND r.prrelid <> c.oid),
            'leaves', (SELECT coalesce(json_agg(json_build_object('oid', l.oid::int8, 'name', l.oid::regclass::text,
                    'attached', i.xmin::text, 'storage', l.relfilenode::int8, 'identity', l.relreplident,
                    'streamable', l.relkind = 'r' AND l.relpersistence = 'p',
                    'published', l.oid IN (SELECT oid FROM published)) ORDER BY l.oid), '[]')
                FROM pg_partition_tree(c.oid) tree JOIN pg_class l ON l.oid = tree.relid JOIN pg_inherits i ON i.inhrelid = l.oid
                WHERE c.relkind = 'p' AND tree.isleaf),
            'children', (SELECT coalesce(json_agg(json_build_array(h.oid::int8, format('%I.%I', hn.nspname, h.relname)) ORDER BY h.oid), '[]')
                FROM pg_inherits i JOIN pg_class h ON h.oid = i.inhrelid JOIN pg_namespace hn ON hn.oid = h.relnamespace
                WHERE c.relkind = 'r' AND i.inhparent = c.oid AND h.relpersistence <> 't'),
            'columns', {COLUMNS_OF_C}, 'indexes', {UNIQUE_INDEXES_OF_C})::text
        FROM json_array_elements($1::json) wanted
        JOIN pg_namespace n ON n.nspname = (wanted->>0)::name
        JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = (wanted->>1)::name"#
    )
}

#[derive(Debug, Clone, Deserialize)]
pub struct Relation {
    pub oid: u32,
    pub schema: String,
    pub name: String,
    kind: char,
    logged: bool,
    /// `d`efault, `n`othing, `f`ull or `i`ndex.
    pub identity: char,
    last_column: u32,
    rows: f64,
    storage: u32,
    pub owner: String,
    pub owned: bool,
    pub schema_usable: bool,
    pub hides_rows: bool,
    pub ancestors: Vec<u32>,
    publication: Option<String>,
    via_root: bool,
    membership: Option<u32>,
    pub published: Option<Published>,
    pub named_partitions: Vec<NamedPartition>,
    leaves: Vec<Leaf>,
    /// The tables that inherit from it and are not in the manifest, by oid and name.
    children: Vec<(u32, String)>,
    versions: CatalogVersions,
    pub columns: Interned<Vec<CatalogColumn>>,
    indexes: Vec<UniqueIndex>,
}

/// Both fields came with PostgreSQL 15.
#[derive(Debug, Clone, Deserialize)]
pub struct Published {
    pub attnames: Option<Interned<Vec<String>>>,
    pub rowfilter: Option<String>,
}

/// A partition that the publication names itself, and so can filter or leave out.
#[derive(Debug, Clone, Deserialize)]
pub struct NamedPartition {
    pub oid: u32,
    membership: u32,
    pub published: Option<Published>,
}

#[derive(Debug, Clone, Deserialize)]
struct Leaf {
    oid: u32,
    name: String,
    attached: String,
    storage: u32,
    identity: char,
    streamable: bool,
    published: bool,
}

/// One table of the manifest.
pub struct Entry {
    pub config: TableConfig,
    pub name: String,
    pub relation: Option<Relation>,
    server_version: u32,
    /// The fractional digits of `money` in the database's locale.
    money_scale: u16,
}

/// A lineage's id and its parts each start with the relation's oid.
pub fn oid_of(mark: &str) -> u32 {
    mark.split('/').next().and_then(|oid| oid.parse().ok()).unwrap_or(0)
}

impl PostgresSource {
    async fn relations(&self, wanted: &BTreeSet<(String, String)>) -> Result<Vec<Relation>> {
        self.client
            .json(
                &query(self.pool.server.version),
                &[&serde_json::json!(wanted).to_string(), &self.settings.publication],
            )
            .await
    }

    /// A table's kind and columns. The rest of a [`Relation`] costs more with each published table.
    pub(super) async fn columns(
        &self,
        table: &Table,
    ) -> Result<Option<(char, Vec<CatalogColumn>)>> {
        let sql = format!(
            "SELECT json_build_array(c.relkind, {COLUMNS_OF_C})::text
            FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE n.nspname = $1::name AND c.relname = $2::name"
        );
        Ok(self.client.json(&sql, &[&table.schema, &table.bare_name]).await?.pop())
    }

    /// For advice, or to see that nothing is to be done. They may be moments old.
    pub(super) async fn surveyed_entries(&self) -> Result<Arc<[Entry]>> {
        let surveyed = self.surveyed.lock().expect("no holder panics").clone();
        match surveyed {
            Some(entries) => Ok(entries),
            None => self.entries().await.map(Arc::from),
        }
    }

    pub(super) async fn entries(&self) -> Result<Vec<Entry>> {
        let spellings = self
            .settings
            .tables
            .iter()
            .map(|table| spellings(&table.name))
            .collect::<Result<Vec<_>>>()?;
        let mut relations = self.relations(&spellings.iter().flatten().cloned().collect()).await?;
        let listed: BTreeSet<_> = relations.iter().map(|relation| relation.oid).collect();
        for relation in &mut relations {
            relation.children.retain(|(oid, _)| !listed.contains(oid));
        }
        let money_scale = if relations.iter().any(Relation::has_money) {
            self.query_money_scale().await?
        } else {
            money::C_LOCALE_SCALE
        };
        let entry = |(config, spellings): (&TableConfig, &[(String, String); 2])| {
            let find = |(schema, name): &(String, String)| {
                relations.iter().find(|found| found.schema == *schema && found.name == *name)
            };
            let relation = spellings.iter().find_map(find).cloned();
            let (schema, name) = relation
                .as_ref()
                .map_or((&spellings[0].0, &spellings[0].1), |found| (&found.schema, &found.name));
            Entry {
                config: config.clone(),
                name: names::join(schema, name),
                relation,
                server_version: self.pool.server.version,
                money_scale,
            }
        };
        Ok(self.settings.tables.iter().zip(&spellings).map(entry).collect())
    }
}

/// As SQL would read the name, and failing that as it was typed.
fn spellings(name: &str) -> Result<[(String, String); 2]> {
    let (schema, table) = names::split(name)?;
    let schema = schema.unwrap_or(names::Part { text: "public".to_owned(), quoted: true });
    Ok([(schema.folded(), table.folded()), (schema.text, table.text)])
}

/// With its partitions, and without tables that merely inherit from it.
pub fn own_rows(kind: char, sql_name: &str) -> String {
    format!("{}{sql_name}", if kind == 'p' { "" } else { "ONLY " })
}

impl Relation {
    pub fn sql_name(&self) -> String {
        qualified(&self.schema, &self.name)
    }

    pub fn own_rows(&self) -> String {
        own_rows(self.kind, &self.sql_name())
    }

    pub fn is_published(&self) -> bool {
        let by_leaves = !self.leaves.is_empty() && self.leaves.iter().all(|leaf| leaf.published);
        self.published.is_some() || self.membership.is_some() && self.kind == 'p' || by_leaves
    }

    fn has_money(&self) -> bool {
        self.columns.iter().any(|column| self.versions.contains_money(column.id))
    }

    /// Without markers, which depend on the manifest's columns and key.
    pub fn lineage(&self) -> Lineage {
        let publication =
            self.publication.as_deref().filter(|_| self.is_published()).unwrap_or("unpublished");
        let part = |leaf: &Leaf| format!("{}/{}", leaf.oid, leaf.attached);
        let files: Vec<_> =
            self.leaves.iter().map(|leaf| leaf.storage).chain([self.storage]).collect();
        let versions: Vec<_> = self.columns.iter().map(|column| &column.version).collect();
        Lineage {
            id: format!("{}/{publication}/{}", self.oid, self.membership.unwrap_or(0)),
            parts: self.leaves.iter().map(part).collect(),
            storage: names::fingerprint(&serde_json::json!(files).to_string()),
            definition: names::fingerprint(&serde_json::json!(versions).to_string()),
            labels: self.columns.iter().flat_map(|column| column.labels.iter().cloned()).collect(),
            markers: Default::default(),
        }
    }

    fn column(&self, id: u32) -> Option<&CatalogColumn> {
        self.columns.iter().find(|column| column.id == id)
    }

    /// Whether no two rows ever share the index's values, not even within a transaction.
    fn identifies_rows(&self, index: &UniqueIndex) -> bool {
        index.immediate
            && index
                .columns
                .iter()
                .all(|&id| self.column(id).is_some_and(|column| !column.nullable))
    }

    fn identity_index(&self) -> Option<&UniqueIndex> {
        self.indexes.iter().find(|index| match self.identity {
            'd' => index.primary && index.immediate,
            'i' => index.replica_identity,
            _ => false,
        })
    }
}

impl Entry {
    fn refuse(&self, reason: &str, problem: &str, fix: impl Into<String>) -> Error {
        Error::refused(reason, format!("Table {} {problem}", self.name), fix)
    }

    /// Generated columns are in the log only from PostgreSQL 18, and only stored ones.
    pub fn is_in_log(&self, column: &CatalogColumn) -> bool {
        column.generated.is_empty() || column.generated == "s" && self.server_version >= 180_000
    }

    pub fn is_wanted(&self, column: &CatalogColumn, key: &[u32]) -> bool {
        let TableConfig { include, exclude, .. } = &self.config;
        !exclude.contains(&column.name)
            && (include.is_empty() || include.contains(&column.name) || key.contains(&column.id))
    }

    pub fn table(&self) -> Result<Table> {
        let relation = self.relation.as_ref().ok_or_else(|| {
            self.refuse(
                "TableMissing",
                "does not exist",
                "Create it, correct its name, or take it out of spec.tables",
            )
        })?;
        self.check_streamable(relation)?;
        self.config
            .require_columns(&self.name, relation.columns.iter().map(|column| &column.name))?;
        let key_ids = self.key(relation)?;
        let key_columns = key_ids.iter().filter_map(|&id| relation.column(id));
        self.config.require_key_selected(&self.name, key_columns.map(|column| &*column.name))?;
        let columns: Interned<Vec<_>> = (relation.columns.iter())
            .filter(|column| self.is_wanted(column, &key_ids) && self.is_in_log(column))
            .map(|column| self.model_column(column))
            .collect();
        let key = key_ids
            .iter()
            .map(|id| columns.iter().position(|column| column.id == *id))
            .collect::<Option<_>>()
            .ok_or_else(|| {
                self.refuse(
                    "KeyNotStreamed",
                    "has a key column that is generated",
                    "Name another key with `key`",
                )
            })?;
        self.check_money(relation, &columns)?;
        let lineage = self.build_lineage(relation, &columns, &key_ids);
        let streamed = |name: &String| columns.iter().any(|column| column.name == *name);
        let dropped = relation
            .columns
            .iter()
            .map(|column| column.name.clone())
            .filter(|name| !streamed(name))
            .collect();
        Ok(Table {
            name: self.name.clone(),
            schema: relation.schema.clone(),
            bare_name: relation.name.clone(),
            target: self.config.target.clone(),
            estimated_rows: (relation.rows > 0.0).then_some(relation.rows as u64),
            shape: Shape { columns, key, last_column_id: relation.last_column, dropped, lineage },
        })
    }

    fn build_lineage(&self, relation: &Relation, columns: &[Column], key: &[u32]) -> Lineage {
        let mut lineage = relation.lineage();
        let logged_columns = relation.columns.iter().filter(|column| self.is_in_log(column));
        let key_indexes = relation.indexes.iter().filter(|index| {
            relation.identifies_rows(index) && index.columns.iter().all(|id| key.contains(id))
        });
        let via_root_leaves = relation.leaves.iter().filter(|_| relation.via_root);
        lineage.markers = relation.versions.build_markers(&TableFacts {
            streamed_columns: columns.iter().map(|column| column.id).collect(),
            dropped_column_count: relation.last_column - relation.columns.len() as u32,
            has_excluded_columns: logged_columns.count() > columns.len(),
            storage: relation.membership.is_none().then_some(relation.storage),
            key_index: key_indexes.map(|index| index.oid).min(),
            partition_files: via_root_leaves.map(|leaf| (leaf.oid, leaf.storage)).collect(),
            partition_memberships: (relation.named_partitions.iter())
                .map(|partition| partition.membership)
                .collect(),
            definition: &lineage.definition,
        });
        lineage
    }

    fn model_column(&self, column: &CatalogColumn) -> Column {
        let (kind, type_name) = if column.is_money() && self.money_scale != money::C_LOCALE_SCALE {
            let (precision, scale) = (money::PRECISION, self.money_scale);
            (Kind::Decimal { precision, scale }, format!("numeric({precision},{scale})"))
        } else if self.config.text_columns.contains(&column.name) {
            (Kind::Text, "text".to_owned())
        } else {
            (column.kind(), column.type_name.clone())
        };
        let fill = column.fill.as_ref().and_then(|printed| {
            let mut bytes = Vec::new();
            text::parse(kind, printed.as_bytes(), &mut bytes).map(|()| bytes)
        });
        Column {
            name: column.name.clone(),
            id: column.id,
            kind,
            nullable: column.nullable,
            native: native(&type_name),
            fill,
            former_names: BTreeSet::new(),
        }
    }

    /// Inside an array or a composite, the decimal point of `money` cannot be moved.
    fn check_money(&self, relation: &Relation, columns: &[Column]) -> Result<()> {
        let is_nested = |column: &&Column| {
            column.kind == Kind::Text && relation.versions.contains_money(column.id)
        };
        let nested =
            crate::pg::list(columns.iter().filter(is_nested).map(|column| column.name.clone()));
        if self.money_scale == money::C_LOCALE_SCALE || nested.is_empty() {
            return Ok(());
        }
        Err(self.refuse(
            "TypeUnsupported",
            &format!(
                "has money inside the type of {nested}, and lc_monetary gives money {} fractional digits, not 2",
                self.money_scale
            ),
            format!("Add {nested} to the table's `exclude`, or use numeric in that type"),
        ))
    }

    fn check_streamable(&self, relation: &Relation) -> Result<()> {
        if !matches!(relation.kind, 'r' | 'p') {
            return Err(self.refuse(
                "NotATable",
                "is a view or another kind of relation that has no log",
                "Name the tables behind it",
            ));
        }
        if !relation.logged {
            return Err(self.refuse(
                "TableUnlogged",
                "is unlogged",
                format!("ALTER TABLE {} SET LOGGED; {REWRITE_NOTE}", relation.sql_name()),
            ));
        }
        if !relation.children.is_empty() {
            const MAX_NAMED_CHILDREN: usize = 20;
            let names = relation.children.iter().map(|(_, name)| name.clone());
            let mut names = crate::pg::list(names.take(MAX_NAMED_CHILDREN));
            if relation.children.len() > MAX_NAMED_CHILDREN {
                names += &format!(" and {} more", relation.children.len() - MAX_NAMED_CHILDREN);
            }
            return Err(self.refuse(
                "TableHasChildren",
                &format!("has inheritance children whose rows would not be streamed: {names}"),
                "Add each child to spec.tables, where it gets a target of its own",
            ));
        }
        match relation.leaves.iter().find(|leaf| !leaf.streamable) {
            Some(leaf) => Err(self.refuse(
                "TableUnlogged",
                &format!("has the partition {}, which is unlogged or foreign", leaf.name),
                format!(
                    "ALTER TABLE {} SET LOGGED; {REWRITE_NOTE}. Detach a foreign partition",
                    leaf.name
                ),
            )),
            None => Ok(()),
        }
    }

    /// The ids of the key's columns. The log must carry their old values, and publishing the table
    /// must not make PostgreSQL refuse the application's updates.
    fn key(&self, relation: &Relation) -> Result<Vec<u32>> {
        let sql_name = relation.sql_name();
        let id = |name: &String| {
            relation.columns.iter().find(|column| column.name == *name).map(|column| column.id)
        };
        let named: Vec<u32> = self.config.key.iter().filter_map(id).collect();
        let fits = |index: &&UniqueIndex| {
            relation.identifies_rows(index)
                && (named.is_empty() || index.columns.iter().all(|id| named.contains(id)))
        };
        let index = relation.identity_index().into_iter().chain(&relation.indexes).find(fits).ok_or_else(|| {
            let what = if named.is_empty() { "has no key" } else { "has nothing that keeps the columns in `key` unique" };
            let fix = format!(
                "ALTER TABLE {sql_name} ADD PRIMARY KEY (...); {INDEX_NOTE}. A unique index on NOT NULL columns does too, if it is not deferrable, and CREATE UNIQUE INDEX CONCURRENTLY blocks neither. With no natural key: ALTER TABLE {sql_name} ADD COLUMN row_id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY; {REWRITE_NOTE}"
            );
            self.refuse("KeyMissing", what, fix)
        })?;
        let key = if named.is_empty() { index.columns.clone() } else { named };
        if key.iter().any(|&id| relation.column(id).is_none_or(|column| column.nullable)) {
            return Err(self.refuse(
                "KeyNullable",
                "has a column in `key` that may be NULL",
                "Leave it out of `key`, or make it NOT NULL, which locks the table against reads and writes while it is scanned",
            ));
        }
        let covers = |index: &UniqueIndex| key.iter().all(|id| index.columns.contains(id));
        let primary_covers =
            relation.indexes.iter().any(|index| index.primary && index.immediate && covers(index));
        if relation.kind == 'p' {
            // A new partition starts with the default identity, whatever its parent has.
            if !primary_covers {
                return Err(self.refuse(
                    "KeyMissing",
                    "is partitioned, so its key must be its primary key",
                    format!("ALTER TABLE {sql_name} ADD PRIMARY KEY (...); {INDEX_NOTE}"),
                ));
            }
            if let Some(leaf) = relation.leaves.iter().find(|leaf| leaf.identity == 'n') {
                let problem =
                    format!("has the partition {}, which has no replica identity", leaf.name);
                return Err(self.refuse(
                    "ReplicaIdentity",
                    &problem,
                    format!("ALTER TABLE {} REPLICA IDENTITY DEFAULT; {IDENTITY_NOTE}", leaf.name),
                ));
            }
        } else if relation.identity != 'f' && !relation.identity_index().is_some_and(covers) {
            let identity = match () {
                () if primary_covers => "DEFAULT".to_owned(),
                () if covers(index) => format!("USING INDEX {}", identifier(&index.name)),
                () => "FULL".to_owned(),
            };
            let problem = "has a replica identity that does not cover its key, so the log cannot say which row changed";
            return Err(self.refuse(
                "ReplicaIdentity",
                problem,
                format!(
                    "ALTER TABLE {sql_name} REPLICA IDENTITY {identity}; {IDENTITY_NOTE}{}",
                    if identity == "FULL" {
                        ". FULL writes each whole old row to the WAL"
                    } else {
                        ""
                    }
                ),
            ));
        }
        let full =
            relation.identity == 'f' || relation.leaves.iter().any(|leaf| leaf.identity == 'f');
        if full && relation.columns.iter().any(|column| column.generated == "v") {
            let problem = "has a virtual column and REPLICA IDENTITY FULL, so publishing it would break its updates";
            return Err(self.refuse(
                "ReplicaIdentity",
                problem,
                format!("ALTER TABLE {sql_name} REPLICA IDENTITY DEFAULT; {IDENTITY_NOTE}"),
            ));
        }
        Ok(key)
    }
}
