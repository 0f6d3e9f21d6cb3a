//! SQL Server's types as the model's kinds, and the one place where its names are quoted.

use serde::Deserialize;
use tiberius::Query;

use super::values;
use crate::model::Kind;

pub const DIALECT: &str = "sqlserver";
/// `hierarchyid`, `geometry`, `geography` and users' own assembly types.
const CLR_TYPE: u8 = 240;

pub fn identifier(name: &str) -> String {
    format!("[{}]", name.replace(']', "]]"))
}

/// For statements that a person is told to run. Tidemark's own bind their values.
pub fn string(text: &str) -> String {
    format!("N'{}'", text.replace('\'', "''"))
}

#[derive(Debug, Clone, Deserialize)]
pub struct CatalogColumn {
    pub object_id: i32,
    pub column_id: u32,
    pub name: String,
    system_type_id: u8,
    /// Of the system type, where the column's is an alias.
    type_name: Option<String>,
    max_length: i16,
    precision: u16,
    scale: u16,
    collation_name: Option<String>,
    code_page: Option<u32>,
    /// None: it is not Always Encrypted.
    pub encryption_type: Option<u8>,
    pub is_nullable: bool,
    pub is_computed: bool,
    pub is_column_set: bool,
    pub is_masked: bool,
    pub default_definition: Option<String>,
    pub is_readable: u8,
}

impl CatalogColumn {
    fn base(&self) -> &str {
        self.type_name.as_deref().unwrap_or("clr")
    }

    /// As in a column's definition.
    pub fn declared(&self) -> String {
        let (base, Self { precision, scale, max_length, .. }) = (self.base(), self);
        match base {
            "varchar" | "nvarchar" | "varbinary" if *max_length < 0 => format!("{base}(max)"),
            "char" | "varchar" | "binary" | "varbinary" => format!("{base}({max_length})"),
            "nchar" | "nvarchar" => format!("{base}({})", max_length / 2),
            "decimal" | "numeric" => format!("decimal({precision},{scale})"),
            "time" | "datetime2" | "datetimeoffset" => format!("{base}({scale})"),
            "timestamp" => "binary(8)".to_owned(),
            _ => base.to_owned(),
        }
    }

    pub fn kind(&self) -> Kind {
        match self.base() {
            "bit" => Kind::Bool,
            "tinyint" | "smallint" => Kind::Int16,
            "int" => Kind::Int32,
            "bigint" => Kind::Int64,
            "real" => Kind::Float32,
            "float" => Kind::Float64,
            "decimal" | "numeric" | "money" | "smallmoney" => {
                Kind::Decimal { precision: self.precision, scale: self.scale }
            }
            "date" => Kind::Date,
            // A seventh decimal, like an offset, fits no timestamp of the sinks.
            "datetime" | "smalldatetime" | "datetime2" if self.scale <= 6 => Kind::Timestamp,
            "uniqueidentifier" => Kind::Uuid,
            "binary" | "varbinary" | "image" | "timestamp" => Kind::Bytes,
            _ if self.system_type_id == CLR_TYPE => Kind::Bytes,
            _ => Kind::Text,
        }
    }

    /// An expression over `column` that the driver decodes exactly. It would turn money into a float,
    /// and it knows fewer code pages than the server.
    pub fn read(&self, column: &str) -> String {
        match (self.base(), self.kind()) {
            ("money" | "smallmoney", _) => format!("CAST({column} AS decimal(19,4))"),
            ("sql_variant", _) => format!(
                "CASE WHEN CAST(SQL_VARIANT_PROPERTY({column}, 'BaseType') AS nvarchar(128)) IN ('money', 'smallmoney') \
                 THEN CAST(CAST({column} AS decimal(19,4)) AS sql_variant) ELSE {column} END"
            ),
            ("nchar" | "nvarchar" | "time" | "datetime2" | "datetimeoffset", _)
            | ("binary" | "varbinary" | "timestamp", _) => column.to_owned(),
            (_, Kind::Text) => format!("CAST({column} AS nvarchar(max))"),
            (_, Kind::Bytes) => format!("CAST({column} AS varbinary(max))"),
            _ => column.to_owned(),
        }
    }

    /// None: it is no `char` or `varchar`.
    pub fn code_page(&self) -> Option<u32> {
        self.code_page.filter(|_| matches!(self.base(), "char" | "varchar"))
    }

    /// Whether a value that was read can be sent back to find its row.
    pub fn can_be_key(&self) -> bool {
        self.base() != "sql_variant"
            && (self.system_type_id != CLR_TYPE || self.base() == "hierarchyid")
    }

    /// Turns the parameter into the column's own type and collation, so that its index serves.
    pub fn parameter(&self, number: usize) -> String {
        let is_plain = |name: &&String| name.chars().all(|it| it.is_alphanumeric() || it == '_');
        let collation = self.collation_name.as_ref().filter(is_plain);
        let collate = collation.map(|name| format!(" COLLATE {name}")).unwrap_or_default();
        format!("CAST(@P{number}{collate} AS {})", self.declared())
    }

    /// `kind` is the column's own, or text. None: the bytes are no value of it.
    pub fn bind(&self, kind: Kind, bytes: &[u8], query: &mut Query<'_>) -> Option<()> {
        match (self.kind(), kind) {
            (Kind::Bytes, Kind::Bytes) => query.bind(bytes.to_vec()),
            (Kind::Bytes, _) => query.bind(hex::decode(bytes.get(2..)?).ok()?),
            // With a space, a `datetime` is read in the order of the session's language.
            (Kind::Timestamp, _) => query.bind(values::literal(kind, bytes)?.replace(' ', "T")),
            _ => query.bind(values::literal(kind, bytes)?),
        }
        Some(())
    }
}

/// Whether values of this declared type can be equal and yet spelt differently.
pub fn is_collated(declared: &str) -> bool {
    matches!(parts(declared).0, "char" | "varchar" | "nchar" | "nvarchar" | "datetimeoffset")
}

fn parts(declared: &str) -> (&str, Vec<u32>) {
    let (base, limits) = declared.trim_end_matches(')').split_once('(').unwrap_or((declared, ""));
    let limits = limits.split_terminator(',').map(|limit| limit.parse().unwrap_or(u32::MAX));
    (base, limits.collect())
}

/// Whether the declared type `wide` holds every value of `narrow`, and prints it the same.
pub fn holds(wide: &str, narrow: &str) -> bool {
    let rank = |name| ["tinyint", "smallint", "int", "bigint"].iter().position(|it| *it == name);
    let ((wide_base, wide_limits), (narrow_base, narrow_limits)) = (parts(wide), parts(narrow));
    match (wide_base, narrow_base) {
        _ if wide == narrow => true,
        ("nvarchar", "nvarchar" | "varchar")
        | ("varchar", "varchar")
        | ("varbinary", "varbinary")
        | ("decimal", "decimal") => {
            wide_limits.first() >= narrow_limits.first()
                && wide_limits.get(1) == narrow_limits.get(1)
        }
        _ => rank(wide).zip(rank(narrow)).is_some_and(|(wide, narrow)| wide > narrow),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn types_that_the_stand_in_lacks_are_read_as_bytes() {
        for (system_type_id, type_name, max_length, declared, read) in [
            (189, Some("timestamp"), 8, "binary(8)", "c"),
            (CLR_TYPE, Some("geography"), -1, "geography", "CAST(c AS varbinary(max))"),
            (CLR_TYPE, None, 20, "clr", "CAST(c AS varbinary(max))"),
        ] {
            let column: CatalogColumn = serde_json::from_value(json!({
                "object_id": 1, "column_id": 1, "name": "c", "system_type_id": system_type_id,
                "type_name": type_name, "max_length": max_length, "precision": 0, "scale": 0,
                "is_nullable": true, "is_computed": false, "is_column_set": false,
                "is_masked": false, "is_readable": 1,
            }))
            .unwrap();
            assert_eq!(column.kind(), Kind::Bytes);
            assert_eq!((&*column.declared(), &*column.read("c")), (declared, read));
            assert_eq!(column.can_be_key(), system_type_id != CLR_TYPE);
        }
    }

    #[test]
    fn a_widening_changes_no_value() {
        let widenings = [
            ("bigint", "tinyint"),
            ("nvarchar(max)", "varchar(8000)"),
            ("varbinary(9)", "varbinary(5)"),
            ("decimal(14,2)", "decimal(12,2)"),
        ];
        assert!(widenings.iter().all(|(wide, narrow)| holds(wide, narrow) && !holds(narrow, wide)));
        let others = [
            ("char(9)", "char(5)"),
            ("binary(9)", "binary(5)"),
            ("decimal(14,4)", "decimal(12,2)"),
            ("time(7)", "time(3)"),
            ("float", "real"),
        ];
        assert!(others.iter().all(|(one, other)| !holds(one, other) && !holds(other, one)));
    }
}
