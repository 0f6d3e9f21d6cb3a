//! Reads the DDL that the server prints in `system.tables`.

use std::sync::LazyLock;

use regex_lite::Regex;

const IDENTIFIER: &str = r"(?:\w+|`(?:[^`\\]|\\.)+`)";

fn compile_pattern(pattern: &str) -> Regex {
    Regex::new(&pattern.replace("NAME", IDENTIFIER)).expect("a fixed pattern")
}

/// Splits `text` at each `separator` outside quotes and parentheses. It stops at an unmatched `)`.
pub fn split_top_level(text: &str, separator: char) -> Vec<&str> {
    let mut parts = Vec::new();
    let mut start = 0;
    let mut end = text.len();
    let mut depth = 0;
    let mut quote = None;
    let mut characters = text.char_indices();
    while let Some((index, character)) = characters.next() {
        match (quote, character) {
            (Some(_), '\\') => _ = characters.next(),
            (Some(mark), _) if character == mark => quote = None,
            (Some(_), _) => {}
            (None, '`' | '\'' | '"') => quote = Some(character),
            (None, '(' | '[') => depth += 1,
            (None, ')' | ']') if depth == 0 => {
                end = index;
                break;
            }
            (None, ')' | ']') => depth -= 1,
            (None, _) if character == separator && depth == 0 => {
                parts.push(text[start..index].trim());
                start = index + 1;
            }
            (None, _) => {}
        }
    }
    parts.push(text[start..end].trim());
    parts
}

/// The name that `text` denotes, if it is one identifier.
pub fn parse_identifier(text: &str) -> Option<String> {
    static PATTERN: LazyLock<Regex> = LazyLock::new(|| compile_pattern("^NAME$"));
    if !PATTERN.is_match(text) {
        return None;
    }
    let inner = text.strip_prefix('`').and_then(|rest| rest.strip_suffix('`')).unwrap_or(text);
    let mut name = String::new();
    let mut characters = inner.chars();
    while let Some(character) = characters.next() {
        if character != '\\' {
            name.push(character);
            continue;
        }
        name.push(match characters.next()? {
            'b' => '\x08',
            'f' => '\x0C',
            'n' => '\n',
            'r' => '\r',
            't' => '\t',
            '0' => '\0',
            escaped => escaped,
        });
    }
    Some(name)
}

/// The server keeps the parentheses that a statement had.
fn strip_parentheses(text: &str) -> &str {
    text.strip_prefix('(').and_then(|rest| rest.strip_suffix(')')).unwrap_or(text)
}

pub fn parse_identifier_list(text: &str) -> Option<Vec<String>> {
    split_top_level(strip_parentheses(text), ',').into_iter().map(parse_identifier).collect()
}

/// Whether the server stores `name` without its quotes, and reads it back as a literal or an operator.
pub fn is_unquoted_keyword(name: &str) -> bool {
    ["true", "false", "inf", "infinity", "nan", "not"]
        .iter()
        .any(|keyword| name.eq_ignore_ascii_case(keyword))
}

/// Whether a stored SELECT list needs the table's name before `name`.
pub fn needs_qualifier(name: &str) -> bool {
    is_unquoted_keyword(name) || name.eq_ignore_ascii_case("top")
}

/// A query of the form that Tidemark gives its views.
#[derive(Debug, PartialEq, Eq)]
pub struct ViewQuery {
    pub columns: Vec<String>,
    pub database: String,
    pub table: String,
}

pub fn parse_view_query(query: &str) -> Option<ViewQuery> {
    let words = split_top_level(strip_parentheses(query), ' ');
    let ["SELECT", columns @ .., "FROM", table, "FINAL", "WHERE", "_deleted", "=", "0"] =
        &words[..]
    else {
        return None;
    };
    let [database, table] = split_top_level(table, '.')[..] else { return None };
    let qualifier = format!("{table}.");
    let parse_column = |text: &str| parse_identifier(text.strip_prefix(&qualifier).unwrap_or(text));
    let columns = columns.join(" ");
    Some(ViewQuery {
        columns: split_top_level(&columns, ',')
            .into_iter()
            .map(parse_column)
            .collect::<Option<_>>()?,
        database: parse_identifier(database)?,
        table: parse_identifier(table)?,
    })
}

/// The name of each column in a `CREATE TABLE` statement, and the words that follow that name.
pub fn parse_columns(create_query: &str) -> Vec<(String, Vec<&str>)> {
    static HEAD: LazyLock<Regex> =
        LazyLock::new(|| compile_pattern(r"^CREATE TABLE NAME\.NAME[^(]*\("));
    let Some(head) = HEAD.find(create_query) else { return Vec::new() };
    let mut columns = Vec::new();
    // Indexes, constraints and projections start with a keyword.
    for definition in split_top_level(&create_query[head.end()..], ',') {
        let mut words = split_top_level(definition, ' ');
        if definition.starts_with('`')
            && let Some(name) = parse_identifier(words.remove(0))
        {
            columns.push((name, words));
        }
    }
    columns
}

/// The rules of a table's TTL that delete or aggregate rows. Moves and recompression change none.
pub fn find_deleting_ttl_rules(engine: &str) -> Vec<String> {
    let words = split_top_level(engine, ' ');
    // A key column can have the name TTL.
    let is_keyword = |pair: &[&str]| pair[1] == "TTL" && !["BY", "KEY"].contains(&pair[0]);
    let Some(index) = words.windows(2).position(is_keyword) else { return Vec::new() };
    let clause = words[index + 2..].iter().copied().take_while(|word| *word != "SETTINGS");
    let clause = Vec::from_iter(clause).join(" ");
    let keeps_rows = |rule: &str| {
        let words = split_top_level(rule, ' ');
        words.windows(2).any(|pair| matches!(pair, ["TO", "DISK" | "VOLUME"] | ["RECOMPRESS", _]))
    };
    let rules = split_top_level(&clause, ',').into_iter();
    rules.filter(|rule| !keeps_rows(rule)).map(str::to_owned).collect()
}

/// Whether `expression` has the same value for all rows of one insert into a log.
pub fn depends_only_on_write_time(expression: &str) -> bool {
    static PATTERN: LazyLock<Regex> = LazyLock::new(|| {
        compile_pattern(r"^(\w*\()*_written_at\)*( \+ toInterval\w+\(\d+\)\)*)?$")
    });
    PATTERN.is_match(expression)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_rules_that_change_rows_are_deleting() {
        let engine = "ReplacingMergeTree(_version, _deleted) ORDER BY TTL \
            TTL at + toIntervalDay(1) TO DISK 'a, b', at + toIntervalDay(2) RECOMPRESS CODEC(ZSTD(3)), \
            at WHERE note = ' TO DISK ' SETTINGS index_granularity = 8192";
        assert_eq!(find_deleting_ttl_rules(engine), ["at WHERE note = ' TO DISK '"]);
        assert!(find_deleting_ttl_rules("MergeTree ORDER BY TTL SETTINGS a = 1").is_empty());
    }

    #[test]
    fn quoted_names_do_not_end_a_column_list() {
        let query = r"CREATE TABLE d.`t (x` (`a\` TTL )` Decimal(9, 2), `b` Date TTL b, INDEX i b TYPE minmax) ENGINE = Log";
        let expected = [
            ("a` TTL )".to_owned(), vec!["Decimal(9, 2)"]),
            ("b".to_owned(), vec!["Date", "TTL", "b"]),
        ];
        assert_eq!(parse_columns(query), expected);
    }

    #[test]
    fn a_view_query_has_exactly_one_form() {
        let query = r"SELECT id, `a, b\n` FROM d.`t.x` FINAL WHERE _deleted = 0";
        let columns = vec!["id".to_owned(), "a, b\n".to_owned()];
        let expected = ViewQuery { columns, database: "d".to_owned(), table: "t.x".to_owned() };
        assert_eq!(parse_view_query(query), Some(expected));
        for (from, to) in [(" FINAL", ""), ("= 0", "= 0 LIMIT 1"), ("id,", "id + 1 AS id,")] {
            assert_eq!(parse_view_query(&query.replace(from, to)), None, "{to}");
        }
    }
}
