//! Finds virtual columns whose value depends on the session that reads them. The binlog has the value
//! that the writing session computed, which a later read need not return. No I/O.

use super::statement::{Token, tokens};
use super::types::CatalogColumn;

/// These depend on the time zone, the locale, the clock, the session or chance.
const SESSION_FUNCTIONS: &[&str] = &[
    "connection_id",
    "curdate",
    "current_role",
    "current_timestamp",
    "current_user",
    "curtime",
    "database",
    "dayname",
    "from_unixtime",
    "monthname",
    "now",
    "rand",
    "random_bytes",
    "session_user",
    "sys_guid",
    "sysdate",
    "unix_timestamp",
    "user",
    "utc_date",
    "utc_time",
    "utc_timestamp",
    "uuid",
    "uuid_short",
    "uuid_v4",
    "uuid_v7",
    "version",
];
/// The specifiers of DATE_FORMAT that `lc_time_names` translates.
const LOCALIZED_SPECIFIERS: [&str; 4] = ["%a", "%b", "%M", "%W"];

/// `expressions` has each virtual column's name and expression, in the table's order. Returns the names
/// of those that depend on the session, each with what it depends on.
pub fn find_session_dependencies<'a>(
    columns: &[CatalogColumn],
    expressions: impl IntoIterator<Item = (&'a str, &'a str)>,
) -> Vec<(&'a str, String)> {
    let is_timestamp = |name: &str| {
        columns
            .iter()
            .any(|column| column.name.eq_ignore_ascii_case(name) && column.base == "timestamp")
    };
    let mut dependent: Vec<(&str, String)> = Vec::new();
    for (name, expression) in expressions {
        let tokens = tokens(expression, 0);
        let is_copy = matches!(&tokens[..], [Token::Name(source)] if is_timestamp(source));
        let is_call = |index: usize| tokens.get(index + 1) == Some(&Token::Sign('('));
        let formats_date = expression.contains("date_format(");
        let find_cause = |(index, token): (usize, &Token)| match token {
            Token::Word(word)
                if is_call(index) && SESSION_FUNCTIONS.contains(&&*word.to_lowercase()) =>
            {
                Some(format!("the function {}", word.to_uppercase()))
            }
            Token::Name(source) if is_timestamp(source) && !(is_copy && is_timestamp(name)) => {
                Some("time_zone".to_owned())
            }
            Token::Name(source) => {
                let inherited = dependent.iter().find(|other| other.0.eq_ignore_ascii_case(source));
                inherited.map(|other| other.1.clone())
            }
            Token::Text(format)
                if formats_date
                    && LOCALIZED_SPECIFIERS.iter().any(|code| format.contains(code)) =>
            {
                Some("lc_time_names".to_owned())
            }
            Token::Sign('@') => Some("a variable".to_owned()),
            _ => None,
        };
        let cause = tokens.iter().enumerate().find_map(find_cause);
        let cause = cause.or((is_timestamp(name) && !is_copy).then(|| "time_zone".to_owned()));
        dependent.extend(cause.map(|cause| (name, cause)));
    }
    dependent
}
