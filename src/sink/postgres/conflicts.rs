//! Finds the rows that hold a value which a write needs, under a target's other unique indexes and
//! exclusion constraints.

use std::collections::HashMap;

use futures::TryStreamExt;
use hashbrown::HashSet;
use serde::Deserialize;

use super::PostgresSink;
use super::target::Target;
use crate::error::Result;
use crate::model::{Column, Rows, Table};
use crate::pg::rows::unnest;
use crate::pg::types::CatalogColumn;
use crate::pg::{identifier, list};
use crate::sink::Write;
use crate::sink::fold::fold;
use crate::tasks::Limit;

/// It takes a lock on the target, and so is no part of [`Target`].
const CONSTRAINTS: &str = "SELECT json_build_array(
    (SELECT coalesce(json_agg(json_build_object(
        'column_ids', (string_to_array(i.indkey::text, ' ')::int[])[1:i.indnkeyatts],
        'expressions', ARRAY(SELECT pg_get_indexdef(i.indexrelid, k, false) FROM generate_series(1, i.indnkeyatts) k ORDER BY k),
        'operators', ARRAY(SELECT format('OPERATOR(%s.%s)', o.oprnamespace::regnamespace, o.oprname)
            FROM pg_constraint, unnest(conexclop) WITH ORDINALITY AS used (oid, k) JOIN pg_operator o ON o.oid = used.oid
            WHERE conrelid = i.indrelid AND conindid = i.indexrelid ORDER BY k),
        'predicate', coalesce(pg_get_expr(i.indpred, i.indrelid), 'true'),
        'nulls_are_equal', to_jsonb(i) @> '{\"indnullsnotdistinct\": true}')), '[]')
        FROM pg_index i WHERE i.indrelid = $1::regclass AND (i.indisunique OR i.indisexclusion) AND i.indisready),
    (SELECT coalesce(json_object_agg(attname, pg_get_expr(adbin, adrelid)), '{}')
        FROM pg_attribute JOIN pg_attrdef ON adrelid = attrelid AND adnum = attnum
        WHERE attrelid = $1::regclass AND attgenerated <> ''))::text";

#[derive(Deserialize)]
struct Constraint {
    /// Zero for an expression.
    column_ids: Vec<u32>,
    /// Over unqualified column names, as `predicate` is.
    expressions: Vec<String>,
    /// Empty for a unique index.
    operators: Vec<String>,
    predicate: String,
    nulls_are_equal: bool,
}

impl Constraint {
    /// Selects `keys` from the rows of `target` that conflict with a row of `new_rows`.
    fn build_query(&self, target: &Target, keys: &str, new_rows: &str) -> String {
        let expressions = || self.expressions.iter().enumerate();
        let values =
            list(expressions().map(|(index, sql)| format!("{sql} AS tidemark_value{index}")));
        let compare = |(index, sql): (usize, &String)| {
            let operator = self.operators.get(index).map_or("=", String::as_str);
            let value = format!("n.tidemark_value{index}");
            if self.nulls_are_equal {
                return format!(
                    "(({sql}) {operator} {value} OR ({sql}) IS NULL AND {value} IS NULL)"
                );
            }
            format!("({sql}) {operator} {value}")
        };
        // OFFSET 0 keeps it an index lookup for each row.
        format!(
            "SELECT found.* FROM (SELECT {values} FROM {new_rows} WHERE {predicate}) n,
            LATERAL (SELECT {keys} FROM {} WHERE ({predicate}) AND {} OFFSET 0) found",
            target.aliased(),
            expressions().map(compare).collect::<Vec<_>>().join(" AND "),
            predicate = self.predicate
        )
    }
}

/// The bound rows as a relation with the target's columns. Its own columns are NULL.
fn build_new_rows_sql(
    target: &Target,
    table: &Table,
    generated: &HashMap<String, String>,
) -> String {
    let find_id =
        |(index, column): (usize, &Column)| Some((target.column(table, &column.name)?.id, index));
    let indexes: HashMap<_, _> = table.columns().iter().enumerate().filter_map(find_id).collect();
    let select = |column: &CatalogColumn| {
        let value =
            indexes.get(&column.id).map_or("NULL".to_owned(), |index| format!("u.c{index}"));
        format!("{value}::{} AS {}", column.cast, identifier(&column.name))
    };
    let stored = target.columns.iter().filter(|column| column.generated.is_empty()).map(select);
    let computed = generated.iter().map(|(name, sql)| format!("{sql} AS {}", identifier(name)));
    format!(
        "(SELECT {} FROM (SELECT {} FROM {}) stored) new_rows",
        list(std::iter::once("*".to_owned()).chain(computed)),
        list(stored),
        unnest(table.columns().len())
    )
}

impl PostgresSink {
    /// Empty: rows with different keys cannot conflict.
    async fn build_conflict_query(&self, table: &Table) -> Result<String> {
        let target = self.target(table);
        let (constraints, generated): (Vec<Constraint>, HashMap<String, String>) =
            self.client.json_one(CONSTRAINTS, &[&target.name.sql()]).await?;
        let covers_key = |constraint: &Constraint| {
            let mut key =
                table.key_columns().filter_map(|column| target.column(table, &column.name));
            constraint.operators.is_empty()
                && key.all(|found| constraint.column_ids.contains(&found.id))
        };
        let keys = target.selection(&table.key_only())?.expressions();
        let new_rows = build_new_rows_sql(target, table, &generated);
        let queries = constraints.iter().filter(|constraint| !covers_key(constraint));
        let queries = queries.map(|constraint| constraint.build_query(target, &keys, &new_rows));
        Ok(queries.collect::<Vec<_>>().join(" UNION ALL "))
    }

    pub(super) async fn read_conflicting_keys(&mut self, write: &Write<'_>) -> Result<Rows> {
        let table = write.table;
        if !self.target(table).has_other_unique_index(table) {
            return Ok(Rows::default());
        }
        if !self.conflict_queries.contains_key(&table.name) {
            let query = self.build_conflict_query(table).await?;
            self.conflict_queries.insert(table.name.clone(), query);
        }
        let net = fold(write);
        let rows = [net.upserts, net.inserts].concat();
        if net.truncate || rows.is_empty() || self.conflict_queries[&table.name].is_empty() {
            return Ok(Rows::default());
        }
        self.begin_step().await?;
        let pieces = async {
            let arrays = self.applier(table).build_arrays(&rows);
            let selection = self.target(table).selection(&table.key_only())?;
            let found = selection.query(&self.client, &self.conflict_queries[&table.name], &arrays);
            found.await?.try_collect::<Vec<_>>().await
        };
        let pieces = match pieces.await {
            // The write meets the same value, and names it.
            Err(error) if error.reason == "DataError" => {
                return self
                    .client
                    .run(Limit::Quick, "ROLLBACK TO step")
                    .await
                    .map(|()| Rows::default());
            }
            pieces => pieces?,
        };
        let written_keys = table.keys_of(rows.into_iter().chain(net.deletes));
        let mut seen: HashSet<_> = written_keys.iter().collect();
        Ok(pieces.iter().flat_map(Rows::iter).filter(|&key| seen.insert(key)).collect())
    }
}
