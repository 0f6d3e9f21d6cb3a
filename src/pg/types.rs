//! PostgreSQL's types as the model's kinds.

use std::ops::Deref;

use serde::Deserialize;
use tokio_postgres::types::Type;

use super::{DIALECT, identifier};
use crate::model::{Interned, Kind, NativeType};

/// A JSON array of [`CatalogColumn`] for the relation `c`. Domains are followed to their base type.
/// OFFSET 0 keeps that an index lookup, where a join would scan every type for each column.
pub const COLUMNS_OF_C: &str = r#"(SELECT coalesce(json_agg(json_build_object(
        'name', a.attname, 'id', a.attnum, 'nullable', NOT a.attnotnull, 'generated', a.attgenerated,
        'has_default', a.atthasdef OR a.attidentity <> '', 'always_identity', a.attidentity = 'a',
        'version', a.xmin::text, 'readable', has_column_privilege(c.oid, a.attnum, 'SELECT'),
        'cast', format_type(a.atttypid, -1), 'base', t.oid::int8, 'modifier', b.modifier,
        'type_name', CASE
            WHEN t.oid < 10000 AND coalesce(e.typname, t.typname) !~ '^(reg|aclitem|pg_(?!lsn|snapshot))'
                THEN format_type(t.oid, b.modifier)
            WHEN e.typdelim = ',' THEN 'text[]' ELSE 'text' END,
        'labels', ARRAY(SELECT l.oid || '=' || md5(l.enumlabel) FROM pg_enum l WHERE l.enumtypid IN (t.oid, e.oid)
            UNION ALL SELECT f.attrelid || '=' || string_agg(f.attnum::text, ',' ORDER BY f.attnum) FROM pg_attribute f
                WHERE f.attrelid IN (t.typrelid, e.typrelid) AND f.attnum > 0 AND NOT f.attisdropped GROUP BY f.attrelid),
        'fill', CASE WHEN c.relkind = 'p' THEN (SELECT array_to_string(m.attmissingval, '') FROM pg_attribute m
                WHERE m.attrelid IN (SELECT p.relid FROM pg_partition_tree(c.oid) p) AND m.attname = a.attname AND m.atthasmissing LIMIT 1)
            WHEN a.atthasmissing THEN array_to_string(a.attmissingval, '') END
    ) ORDER BY a.attnum), '[]')
    FROM pg_attribute a
    CROSS JOIN LATERAL (
        WITH RECURSIVE chain(oid, modifier, depth) AS (
            SELECT a.atttypid, a.atttypmod, 0
            UNION ALL SELECT d.typbasetype, d.typtypmod, depth + 1 FROM chain,
                LATERAL (SELECT typbasetype, typtypmod FROM pg_type WHERE oid = chain.oid AND typtype = 'd' OFFSET 0) d)
        SELECT oid, modifier FROM chain ORDER BY depth DESC LIMIT 1) b
    JOIN pg_type t ON t.oid = b.oid
    LEFT JOIN pg_type e ON e.oid = t.typelem AND e.typarray = t.oid
    WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped)"#;

/// A JSON array of [`UniqueIndex`] for the relation `c`: those on plain columns and all rows, best first.
pub const UNIQUE_INDEXES_OF_C: &str = r#"(SELECT coalesce(json_agg(json_build_object(
        'name', (SELECT relname FROM pg_class WHERE oid = i.indexrelid), 'primary', i.indisprimary,
        'replica_identity', i.indisreplident, 'immediate', i.indimmediate,
        'oid', coalesce((SELECT oid FROM pg_constraint WHERE conrelid = c.oid AND conindid = i.indexrelid AND contype IN ('p', 'u')), i.indexrelid)::int8,
        'columns', (string_to_array(i.indkey::text, ' ')::int[])[1:i.indnkeyatts]
    ) ORDER BY i.indisprimary DESC, i.indexrelid), '[]')
    FROM pg_index i WHERE i.indrelid = c.oid AND i.indisunique AND i.indisvalid AND i.indpred IS NULL AND i.indexprs IS NULL)"#;

#[derive(Debug, Clone, PartialEq, Eq, Hash, Deserialize)]
pub struct CatalogColumn {
    pub name: String,
    pub id: u32,
    #[serde(flatten)]
    definition: Interned<ColumnDefinition>,
}

impl Deref for CatalogColumn {
    type Target = ColumnDefinition;

    fn deref(&self) -> &ColumnDefinition {
        &self.definition
    }
}

/// The part of a [`CatalogColumn`] that many columns have in common.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Deserialize)]
pub struct ColumnDefinition {
    pub nullable: bool,
    /// Empty, `s` for stored or `v` for virtual.
    pub generated: String,
    pub has_default: bool,
    pub always_identity: bool,
    /// Changes with the column's definition.
    pub version: String,
    pub readable: bool,
    /// The declared type with no length, since a cast to a length would cut values short.
    pub cast: String,
    base: u32,
    modifier: i32,
    /// A type that every server has and that holds the column's values exactly.
    pub type_name: String,
    pub labels: Vec<String>,
    pub fill: Option<String>,
}

#[derive(Debug, Clone, Deserialize)]
pub struct UniqueIndex {
    pub name: String,
    pub primary: bool,
    pub replica_identity: bool,
    pub immediate: bool,
    pub columns: Vec<u32>,
    /// Its constraint's, which outlives a concurrent reindex, or else its own.
    pub oid: u32,
}

impl CatalogColumn {
    pub fn base(&self) -> Option<Type> {
        Type::from_oid(self.base)
    }

    pub fn kind(&self) -> Kind {
        const FIXED: [Kind; 11] = [
            Kind::Bool,
            Kind::Int16,
            Kind::Int32,
            Kind::Int64,
            Kind::Float32,
            Kind::Float64,
            Kind::Date,
            Kind::Timestamp,
            Kind::Instant,
            Kind::Uuid,
            Kind::Bytes,
        ];
        if self.base() == Some(Type::NUMERIC) && self.modifier >= 4 {
            let (precision, scale) =
                (((self.modifier - 4) >> 16) as u16, (self.modifier - 4) as u16);
            // A negative scale reads as a large one.
            if scale <= precision && scale <= 1000 {
                return Kind::Decimal { precision, scale };
            }
        }
        FIXED.into_iter().find(|&kind| wire_type(kind).0.oid() == self.base).unwrap_or(Kind::Text)
    }

    pub fn is_money(&self) -> bool {
        self.base() == Some(Type::MONEY)
    }

    /// Whether the column's binary form is its text.
    pub fn is_plain_text(&self) -> bool {
        matches!(self.base(), Some(Type::TEXT | Type::VARCHAR | Type::BPCHAR | Type::JSON))
    }

    /// An expression of the column's type, from one that has the wire type of `kind`.
    pub fn cast_from(&self, kind: Kind, value: &str) -> String {
        match kind {
            Kind::Decimal { scale, .. } if self.is_money() => {
                format!("({value}::numeric * 1e{scale} * 0.01)::{}", self.cast)
            }
            _ => format!("{value}::{}", self.cast),
        }
    }

    /// An expression over the alias `t` whose binary form is the column's value as `kind`.
    pub fn read_as(&self, kind: Kind) -> String {
        let column = format!("t.{}", identifier(&self.name));
        let wire = wire_type(kind).0;
        if self.base == wire.oid() || wire == Type::TEXT && self.is_plain_text() {
            column
        } else if let Kind::Decimal { precision, scale } = kind
            && self.is_money()
        {
            // The session's locale gives money two fractional digits.
            format!("({column}::numeric * 100 * 1e-{scale})::numeric({precision}, {scale})::text")
        } else if wire != Type::TEXT || matches!(self.base(), Some(Type::NUMERIC | Type::JSONB)) {
            format!("{column}::{}", wire.name())
        } else {
            // The log carries what the output function prints, and a cast to text can differ from it.
            format!("CASE WHEN num_nulls({column}) = 0 THEN concat({column}) END")
        }
    }
}

/// The type whose binary form is the kind's encoding, and its array type.
pub fn wire_type(kind: Kind) -> (Type, Type) {
    match kind {
        Kind::Bool => (Type::BOOL, Type::BOOL_ARRAY),
        Kind::Int16 => (Type::INT2, Type::INT2_ARRAY),
        Kind::Int32 => (Type::INT4, Type::INT4_ARRAY),
        Kind::Int64 => (Type::INT8, Type::INT8_ARRAY),
        Kind::Float32 => (Type::FLOAT4, Type::FLOAT4_ARRAY),
        Kind::Float64 => (Type::FLOAT8, Type::FLOAT8_ARRAY),
        Kind::Date => (Type::DATE, Type::DATE_ARRAY),
        Kind::Timestamp => (Type::TIMESTAMP, Type::TIMESTAMP_ARRAY),
        Kind::Instant => (Type::TIMESTAMPTZ, Type::TIMESTAMPTZ_ARRAY),
        Kind::Uuid => (Type::UUID, Type::UUID_ARRAY),
        Kind::Bytes => (Type::BYTEA, Type::BYTEA_ARRAY),
        Kind::Decimal { .. } | Kind::Text => (Type::TEXT, Type::TEXT_ARRAY),
    }
}

pub fn native(name: &str) -> NativeType {
    NativeType { dialect: DIALECT.to_owned(), name: name.to_owned() }
}

/// Whether the type `wide` holds every value of `narrow` unchanged. Both are as `format_type` prints them.
pub fn holds(wide: &str, narrow: &str) -> bool {
    fn parts(name: &str) -> (String, Vec<i32>) {
        match name.split_once('(').and_then(|(head, rest)| Some((head, rest.split_once(')')?))) {
            Some((head, (numbers, tail))) => (
                format!("{head}{tail}"),
                numbers.split(',').filter_map(|number| number.parse().ok()).collect(),
            ),
            None => (name.to_owned(), Vec::new()),
        }
    }
    let ((wide_base, wide_limits), (narrow_base, narrow_limits)) = (parts(wide), parts(narrow));
    match (wide_base.as_str(), narrow_base.as_str()) {
        _ if wide == narrow => true,
        ("integer" | "bigint", "smallint") | ("bigint", "integer") => true,
        ("text", "character varying") | ("character varying", "text") => wide_limits.is_empty(),
        // A longer fixed length pads.
        _ if wide_base != narrow_base
            || matches!(wide_base.trim_end_matches("[]"), "character" | "bit") =>
        {
            false
        }
        _ => match (&wide_limits[..], &narrow_limits[..]) {
            ([], _) => true,
            ([6], []) => wide_base.starts_with("time"),
            ([wide, wide_scale @ ..], [narrow, narrow_scale @ ..]) => {
                wide >= narrow && wide_scale == narrow_scale
            }
            _ => false,
        },
    }
}

#[cfg(test)]
mod tests {
    use super::holds;

    #[test]
    fn only_a_lossless_change_of_type_is_a_widening() {
        for (wide, narrow) in [
            ("bigint", "integer"),
            ("numeric(14,2)", "numeric(12,2)"),
            ("numeric", "numeric(12,2)"),
            ("text", "character varying(5)"),
            ("character varying(9)", "character varying(5)"),
            ("timestamp with time zone", "timestamp(3) with time zone"),
        ] {
            assert!(holds(wide, narrow) && !holds(narrow, wide), "{wide}, {narrow}");
        }
        for (one, other) in [
            ("numeric(14,4)", "numeric(12,2)"),
            ("character(9)", "character(5)"),
            ("double precision", "real"),
            ("jsonb", "json"),
            ("timestamp with time zone", "timestamp without time zone"),
        ] {
            assert!(!holds(one, other) && !holds(other, one), "{one}, {other}");
        }
    }
}
