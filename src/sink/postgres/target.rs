//! Target tables: their names, and whether they can hold a source table.

use std::borrow::Borrow;
use std::collections::HashSet;
use std::fmt;

use serde::Deserialize;

use super::names::{NAME_BYTES, choose_column_name, shorten_name};
use crate::error::{Error, Result};
use crate::model::{Column, Kind, Table};
use crate::names;
use crate::pg::rows::Selection;
use crate::pg::types::{COLUMNS_OF_C, CatalogColumn, UNIQUE_INDEXES_OF_C, UniqueIndex, holds};
use crate::pg::{Client, DIALECT, identifier, list, qualified};
use crate::sink::target_unfit;

/// Selects the relation `c` that the JSON pair `wanted` names. `tree.oids` has every relation that holds its rows.
pub const TARGET_RELATIONS: &str = "FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace,
    LATERAL (SELECT c.relkind = 'r' AND c.relhassubclass AND EXISTS (SELECT FROM pg_inherits JOIN pg_class heir ON heir.oid = inhrelid
            WHERE inhparent = c.oid AND heir.relnamespace::regnamespace::text !~ '^_timescaledb')
        AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.oid AND tgenabled IN ('A', 'R') AND tgtype & 7 = 7)
        AS has_heirs OFFSET 0) heirs,
    LATERAL (WITH RECURSIVE descendants (oid) AS (SELECT c.oid UNION SELECT inhrelid FROM descendants
            JOIN pg_inherits ON inhparent = descendants.oid WHERE c.relhassubclass AND NOT heirs.has_heirs)
        SELECT array_agg(oid) AS oids FROM descendants) tree
    WHERE n.nspname = (wanted->>0)::name AND c.relname = (wanted->>1)::name";

#[derive(Debug, Clone, Default)]
pub struct TargetName {
    pub schema: String,
    pub name: String,
}

impl TargetName {
    pub fn of(table: &Table) -> Result<Self> {
        match &table.target {
            Some(target) => Self::parse(target, &shorten_name(&table.schema)),
            None => Ok(Self {
                schema: shorten_name(&table.schema).into_owned(),
                name: shorten_name(&table.bare_name).into_owned(),
            }),
        }
    }

    pub fn parse(target: &str, default_schema: &str) -> Result<Self> {
        let (schema, name) = names::split(target)?;
        let (schema, name) =
            (schema.map_or(default_schema.to_owned(), |schema| schema.folded()), name.folded());
        if schema.len().max(name.len()) > NAME_BYTES {
            return Err(Error::refused(
                "BadTableName",
                format!("The target {target} has a part longer than {NAME_BYTES} bytes"),
                "Shorten it",
            ));
        }
        Ok(Self { schema, name })
    }

    pub fn sql(&self) -> String {
        qualified(&self.schema, &self.name)
    }
}

/// A JSON array of each name's schema and table.
pub fn pairs(names: &[TargetName]) -> String {
    let pairs: Vec<_> = names.iter().map(|name| [&name.schema, &name.name]).collect();
    serde_json::json!(pairs).to_string()
}

impl fmt::Display for TargetName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&names::join(&self.schema, &self.name))
    }
}

#[derive(Debug, Clone, Deserialize)]
pub struct Target {
    #[serde(skip)]
    pub name: TargetName,
    is_table: bool,
    /// Tables inherit from it whose rows are not its own. A hypertable's are, and those that a trigger routes.
    has_heirs: bool,
    pub owned: bool,
    pub writable: bool,
    /// Foreign keys to or from it are triggers too.
    pub has_triggers: bool,
    pub columns: Vec<CatalogColumn>,
    pub indexes: Vec<UniqueIndex>,
    /// With partial and expression indexes, and exclusion constraints.
    unique_index_count: usize,
    /// This session has built it since `indexes` and the count were read.
    #[serde(skip)]
    pub has_built_key_index: bool,
    pub is_partitioned: bool,
    pub is_primary_key_name_free: bool,
    /// A policy applies to the sink's role.
    pub has_row_security: bool,
    /// The unlogged and foreign tables that hold its rows: the SQL name, and whether it is foreign.
    volatile_relations: Vec<(String, bool)>,
    /// The triggers and rules that may fire for the stream's writes, each with the SQL that stops that.
    pub active_hooks: Vec<(String, String)>,
}

/// The type that Tidemark gives a column, as `format_type` prints it.
pub fn type_for(column: &Column) -> String {
    match column.kind {
        _ if column.native.dialect == DIALECT => column.native.name.clone(),
        Kind::Decimal { precision, scale } => format!("numeric({precision},{scale})"),
        kind => match kind {
            Kind::Bool => "boolean",
            Kind::Int16 => "smallint",
            Kind::Int32 => "integer",
            Kind::Int64 => "bigint",
            Kind::Float32 => "real",
            Kind::Float64 => "double precision",
            Kind::Date => "date",
            Kind::Timestamp => "timestamp without time zone",
            Kind::Instant => "timestamp with time zone",
            Kind::Uuid => "uuid",
            Kind::Bytes => "bytea",
            Kind::Text | Kind::Decimal { .. } => "text",
        }
        .to_owned(),
    }
}

/// Text from another kind of database may have NUL characters, which only bytea holds.
pub fn is_text_in_bytea(found: &CatalogColumn, column: &Column) -> bool {
    column.kind == Kind::Text && column.native.dialect != DIALECT && found.type_name == "bytea"
}

/// Whether `found` keeps its values under the type of `column`, which a widening may have changed.
pub fn is_readable(found: &CatalogColumn, column: &Column) -> bool {
    can_hold(found, column) || holds(&type_for(column), &found.type_name)
}

pub fn can_hold(found: &CatalogColumn, column: &Column) -> bool {
    let as_text =
        matches!(column.kind, Kind::Text | Kind::Decimal { .. }) && holds(&found.type_name, "text");
    as_text || is_text_in_bytea(found, column) || holds(&found.type_name, &type_for(column))
}

impl Target {
    pub async fn find(client: &Client, table: &Table) -> Result<Option<Self>> {
        Ok(Self::find_all(client, &[table]).await?.pop().flatten())
    }

    pub async fn find_all(
        client: &Client,
        tables: &[impl Borrow<Table> + Sync],
    ) -> Result<Vec<Option<Self>>> {
        let names: Vec<_> =
            tables.iter().map(|table| TargetName::of(table.borrow())).collect::<Result<_>>()?;
        let sql = format!(
            "SELECT (SELECT json_build_object('is_table', c.relkind IN ('r', 'p'), 'owned', pg_has_role(c.relowner, 'USAGE'),
                'has_heirs', heirs.has_heirs, 'is_partitioned', c.relkind = 'p', 'has_row_security', row_security_active(c.oid),
                'is_primary_key_name_free', octet_length(c.relname::text || '_pkey') <= {NAME_BYTES} AND NOT EXISTS (
                    SELECT FROM pg_class WHERE relnamespace = n.oid AND relname = (c.relname::text || '_pkey')::name),
                'unique_index_count', (SELECT count(*) FROM pg_index WHERE indrelid = c.oid AND (indisunique OR indisexclusion)),
                'volatile_relations', ARRAY(SELECT json_build_array((pg_identify_object('pg_class'::regclass, r.oid, 0)).identity, r.relkind = 'f')
                    FROM pg_class r WHERE r.oid = ANY (tree.oids) AND (r.relkind = 'f' OR r.relkind = 'r' AND r.relpersistence <> 'p') ORDER BY r.oid),
                'active_hooks', ARRAY(SELECT json_build_array(lower(kind) || ' ' || name, format('ALTER TABLE %s %s %s %I;',
                        (pg_identify_object('pg_class'::regclass, relation, 0)).identity, action, kind, name))
                    FROM (SELECT tgrelid, 'ENABLE', 'TRIGGER', tgname FROM pg_trigger
                            WHERE tgrelid = ANY (tree.oids) AND tgenabled IN ('A', 'R') AND NOT tgisinternal
                        UNION ALL SELECT ev_class, 'DISABLE', 'RULE', rulename FROM pg_rewrite
                            WHERE ev_class = ANY (tree.oids) AND ev_enabled <> 'D') hooks (relation, action, kind, name)),
                'writable', (SELECT bool_and(has_table_privilege(c.oid, p)) FROM unnest('{{SELECT,INSERT,UPDATE,DELETE}}'::text[]) p)
                    AND has_schema_privilege(n.oid, 'USAGE'),
                'has_triggers', EXISTS (SELECT FROM pg_trigger WHERE tgrelid = ANY (tree.oids) AND tgenabled = 'O' AND tgconstrindid NOT IN (
                    SELECT indexrelid FROM pg_index WHERE indrelid = tgrelid AND NOT indimmediate)),
                'columns', {COLUMNS_OF_C}, 'indexes', {UNIQUE_INDEXES_OF_C})::text
                {TARGET_RELATIONS})
            FROM json_array_elements($1::json) WITH ORDINALITY AS names (wanted, place) ORDER BY place"
        );
        let found: Vec<Option<Self>> = client.json(&sql, &[&pairs(&names)]).await?;
        let named = |(found, name): (Option<Self>, _)| Some(Self { name, ..found? });
        Ok(found.into_iter().zip(names).map(named).collect())
    }

    pub fn aliased(&self) -> String {
        format!("{}{} t", if self.has_heirs { "ONLY " } else { "" }, self.name.sql())
    }

    pub fn selection(&self, table: &Table) -> Result<Selection> {
        let is_missing = |column: &&Column| self.column(table, &column.name).is_none();
        if let Some(column) = table.key_columns().find(is_missing) {
            return Err(self.lacks(table, column));
        }
        Ok(self.select_readable_columns(table))
    }

    /// Rows with a key column that is missing or unreadable match none of the source's.
    pub fn select_readable_columns(&self, table: &Table) -> Selection {
        Selection::new(table, |column| {
            self.column(table, &column.name).filter(|found| is_readable(found, column)).cloned()
        })
    }

    fn lacks(&self, table: &Table, column: &Column) -> Error {
        let fix = format!(
            "ALTER TABLE {} ADD COLUMN {} {}",
            self.name.sql(),
            self.quote_column(table, &column.name),
            type_for(column)
        );
        target_unfit(
            table,
            &self.name.to_string(),
            &format!("it has no column {}", column.name),
            &fix,
        )
    }

    pub fn has_key_index(&self, table: &Table) -> bool {
        self.has_built_key_index || self.had_key_index(table)
    }

    fn had_key_index(&self, table: &Table) -> bool {
        let key: Vec<_> = table
            .key_columns()
            .filter_map(|column| self.column(table, &column.name))
            .map(|column| column.id)
            .collect();
        self.indexes.iter().any(|index| index.columns.iter().all(|id| key.contains(id)))
    }

    /// Everything that keeps this table from holding the source's rows exactly.
    pub fn misfits(&self, table: &Table) -> Vec<Error> {
        let sql_name = self.name.sql();
        let unfit =
            |cause: String, fix: String| target_unfit(table, &self.name.to_string(), &cause, &fix);
        let mut misfits = self.find_durability_errors(table);
        if !self.is_table {
            return misfits;
        }
        let mut column_ids = HashSet::new();
        for (index, column) in table.columns().iter().enumerate() {
            let (name, wanted) = (self.quote_column(table, &column.name), type_for(column));
            match self.column(table, &column.name) {
                None => misfits.push(self.lacks(table, column)),
                Some(found) if !column_ids.insert(found.id) => misfits.push(unfit(
                    format!(
                        "column {} and another would both be stored in {}",
                        column.name, found.name
                    ),
                    "Rename or `exclude` one of them".to_owned(),
                )),
                Some(found) if !can_hold(found, column) => misfits.push(unfit(
                    format!(
                        "its column {} is {}, which does not hold every {wanted} exactly",
                        column.name, found.type_name
                    ),
                    format!("ALTER TABLE {sql_name} ALTER COLUMN {name} TYPE {wanted}"),
                )),
                Some(found) if found.always_identity && !table.is_key(index) => {
                    misfits.push(unfit(
                        format!("its column {} cannot be updated", column.name),
                        format!(
                            "ALTER TABLE {sql_name} ALTER COLUMN {name} SET GENERATED BY DEFAULT"
                        ),
                    ))
                }
                Some(_) => {}
            }
        }
        for found in self.own_columns(table).filter(|found| !found.nullable && !found.has_default) {
            let primary_key = self
                .indexes
                .iter()
                .find(|index| index.primary && index.columns.contains(&found.id));
            let drop_key =
                primary_key.map(|index| format!("DROP CONSTRAINT {}, ", identifier(&index.name)));
            misfits.push(unfit(
                format!("its column {} needs a value, and the stream has none for it", found.name),
                format!(
                    "ALTER TABLE {sql_name} {}ALTER COLUMN {} DROP NOT NULL",
                    drop_key.unwrap_or_default(),
                    identifier(&found.name)
                ),
            ));
        }
        if !self.owned && !self.has_key_index(table) {
            misfits.push(unfit(
                "it has no unique index on the key".to_owned(),
                format!("CREATE UNIQUE INDEX ON {sql_name} ({})", self.key_list(table)),
            ));
        }
        misfits
    }

    /// Everything that lets this target lose committed rows by itself.
    pub fn find_durability_errors(&self, table: &Table) -> Vec<Error> {
        let unfit =
            |cause: &str, fix: &str| target_unfit(table, &self.name.to_string(), cause, fix);
        if !self.is_table {
            return vec![unfit("it is not a table", "Rename it")];
        }
        let explain = |(name, is_foreign): &(String, bool)| {
            if *is_foreign {
                let cause = format!(
                    "{name} is a foreign table, whose rows do not commit with the checkpoint"
                );
                return unfit(&cause, &format!("Replace {name} with an ordinary table"));
            }
            let cause = format!(
                "{name} is unlogged, so a crash or a failover empties it, and making it logged locks and rewrites it"
            );
            unfit(&cause, &format!("ALTER TABLE {name} SET LOGGED"))
        };
        self.volatile_relations.iter().map(explain).collect()
    }

    /// Whether rows with different keys may conflict.
    pub fn has_other_unique_index(&self, table: &Table) -> bool {
        self.unique_index_count > usize::from(self.had_key_index(table))
    }

    /// The stored columns that the stream does not write.
    pub fn own_columns<'a>(&'a self, table: &'a Table) -> impl Iterator<Item = &'a CatalogColumn> {
        let streamed = table.columns().iter().filter_map(|column| self.column(table, &column.name));
        let streamed_ids: HashSet<_> = streamed.map(|found| found.id).collect();
        self.columns
            .iter()
            .filter(move |found| found.generated.is_empty() && !streamed_ids.contains(&found.id))
    }

    /// The identifier of the target's column for the column `name` of `table`, which need not exist yet.
    pub fn quote_column(&self, table: &Table, name: &str) -> String {
        match self.column(table, name) {
            Some(found) => identifier(&found.name),
            None => identifier(&choose_column_name(table, name)),
        }
    }

    pub fn key_list(&self, table: &Table) -> String {
        list(table.key_columns().map(|column| self.quote_column(table, &column.name)))
    }
}
