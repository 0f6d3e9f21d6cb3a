//! What a statement in the log can have done to the rows of tables. It errs towards too much.

use super::sql::TableName;

/// Bits of `sql_mode`.
const ANSI_QUOTES: u64 = 1 << 2;
const NO_BACKSLASH_ESCAPES: u64 = 1 << 20;

/// Clauses of ALTER TABLE that leave every value as it is.
const HARMLESS: &[&str] = &[
    "add fulltext",
    "add index",
    "add key",
    "add partition",
    "add spatial",
    "add unique",
    "algorithm",
    "alter",
    "analyze",
    "auto_increment",
    "comment",
    "disable",
    "drop index",
    "drop key",
    "enable",
    "force",
    "lock",
    "optimize",
    "rename index",
    "rename key",
];

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Token {
    Word(String),
    /// In backticks or double quotes.
    Name(String),
    Text(String),
    Sign(char),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Effect {
    Nothing,
    Truncates(TableName),
    /// Their rows may be others now, or the same.
    Alters(Vec<TableName>),
    DropsDatabase(String),
    /// Rows were changed, and logged only as this statement. Triggers and views may reach further.
    Writes(Vec<TableName>),
    /// Rows that the transaction has logged may not count.
    RollsBack,
}

impl Token {
    pub fn name(&self) -> Option<&str> {
        match self {
            Self::Word(name) | Self::Name(name) => Some(name),
            Self::Text(_) | Self::Sign(_) => None,
        }
    }
}

/// What follows these words, if `tokens` start with them.
pub fn after<'a>(tokens: &'a [Token], words: &str) -> Option<&'a [Token]> {
    words.split(' ').try_fold(tokens, |rest, word| match rest {
        [Token::Word(first), rest @ ..] if first.eq_ignore_ascii_case(word) => Some(rest),
        _ => None,
    })
}

/// What follows each place where these words are.
pub fn after_each<'a>(tokens: &'a [Token], words: &'a str) -> impl Iterator<Item = &'a [Token]> {
    (0..tokens.len()).filter_map(move |start| after(&tokens[start..], words))
}

pub fn skip<'a>(mut tokens: &'a [Token], phrases: &[&str]) -> &'a [Token] {
    while let Some(rest) = phrases.iter().find_map(|words| after(tokens, words)) {
        tokens = rest;
    }
    tokens
}

/// Split at the commas outside parentheses.
pub fn clauses(tokens: &[Token]) -> impl Iterator<Item = &[Token]> {
    let mut depth = 0;
    tokens.split(move |token| {
        depth += i32::from(*token == Token::Sign('(')) - i32::from(*token == Token::Sign(')'));
        depth == 0 && *token == Token::Sign(',')
    })
}

pub fn tokens(mut sql: &str, mode: u64) -> Vec<Token> {
    let is_word = |it: char| it.is_ascii_alphanumeric() || matches!(it, '_' | '$' | '\u{80}'..);
    let mut tokens = Vec::new();
    while let Some(first) = sql.chars().next() {
        let past = |end| sql.split_once(end).map_or("", |(_, rest)| rest);
        sql = if let Some(code) = sql.strip_prefix("/*!").or(sql.strip_prefix("/*M!")) {
            // The server has run what is in such a comment.
            code.trim_start_matches(|it: char| it.is_ascii_digit())
        } else if let Some(comment) = sql.strip_prefix("/*") {
            comment.split_once("*/").map_or("", |(_, rest)| rest)
        } else if let Some(rest) = sql.strip_prefix("*/") {
            rest
        } else if first == '#'
            || sql.strip_prefix("--").is_some_and(|it| it.starts_with(char::is_whitespace))
        {
            past('\n')
        } else if matches!(first, '\'' | '"' | '`') {
            let is_name = first == '`' || first == '"' && mode & ANSI_QUOTES != 0;
            let (text, rest) =
                quoted(&sql[1..], first, !is_name && mode & NO_BACKSLASH_ESCAPES == 0);
            tokens.push(if first == '\'' { Token::Text(text) } else { Token::Name(text) });
            rest
        } else if is_word(first) {
            let (word, rest) = sql.split_at(sql.find(|it| !is_word(it)).unwrap_or(sql.len()));
            tokens.push(Token::Word(word.to_owned()));
            rest
        } else {
            tokens.extend((!first.is_whitespace()).then_some(Token::Sign(first)));
            &sql[1..]
        };
    }
    tokens
}

fn quoted(sql: &str, quote: char, has_escapes: bool) -> (String, &str) {
    let (mut text, mut rest) = (String::new(), sql.chars());
    while let Some(next) = rest.next() {
        match next {
            '\\' if has_escapes => text.extend(rest.next().map(|escaped| match escaped {
                '0' => '\0',
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                other => other,
            })),
            _ if next != quote => text.push(next),
            _ if rest.as_str().starts_with(quote) => text.extend(rest.next()),
            _ => break,
        }
    }
    (text, rest.as_str())
}

/// The value of SQL that is one string and nothing else.
pub fn unquote(sql: &str) -> Option<String> {
    match &mut tokens(sql, 0)[..] {
        [Token::Text(text)] => Some(std::mem::take(text)),
        _ => None,
    }
}

/// How a session reads the name of a table.
pub struct Names<'a> {
    pub database: &'a str,
    pub ignores_case: bool,
}

impl Names<'_> {
    /// The name that `tokens` start with, and what follows it.
    pub fn first<'t>(&self, tokens: &'t [Token]) -> Option<(TableName, &'t [Token])> {
        let (database, table, rest) = match tokens {
            [database, Token::Sign('.'), table, rest @ ..] => {
                (database.name()?, table.name()?, rest)
            }
            [table, rest @ ..] => (self.database, table.name()?, rest),
            [] => return None,
        };
        Some((TableName::new(database, table, self.ignores_case), rest))
    }

    /// Whatever may be a name.
    fn all(&self, mut tokens: &[Token]) -> Vec<TableName> {
        let mut names = Vec::new();
        while let [_, others @ ..] = tokens {
            let found = self.first(tokens);
            tokens = found.as_ref().map_or(others, |(_, rest)| rest);
            names.extend(found.map(|(name, _)| name));
        }
        names
    }

    fn one(&self, tokens: &[Token]) -> Vec<TableName> {
        self.first(tokens).map(|(name, _)| name).into_iter().collect()
    }

    pub fn effect(&self, tokens: &[Token]) -> Effect {
        if after(tokens, "set statement").is_some() {
            return after_each(tokens, "for")
                .next()
                .map_or(Effect::Nothing, |rest| self.effect(rest));
        }
        let [verb, rest @ ..] = tokens else { return Effect::Nothing };
        let tables = || after(rest, "table").or(after(rest, "tables"));
        match &*verb.name().unwrap_or_default().to_lowercase() {
            "analyze" | "begin" | "commit" | "flush" | "grant" | "install" | "optimize"
            | "release" | "revoke" | "savepoint" | "set" | "uninstall" | "xa" => Effect::Nothing,
            "rollback" => Effect::RollsBack,
            "truncate" => {
                self.one(skip(rest, &["table"])).pop().map_or(Effect::Nothing, Effect::Truncates)
            }
            "alter" => self.alteration(rest),
            "drop" | "create" if let Some(name) = self.dropped_database(tokens) => {
                Effect::DropsDatabase(name)
            }
            // The SELECT can call a function that writes. With binlog_format = ROW it is not logged.
            "create"
                if after(skip(rest, &["temporary"]), "table").is_some()
                    && after_each(rest, "select").next().is_some() =>
            {
                Effect::Writes(Vec::new())
            }
            // A table that is only created has been dropped or renamed before.
            "create" => after(rest, "or replace table")
                .map_or(Effect::Nothing, |it| Effect::Alters(self.one(it))),
            "drop" | "rename" => {
                tables().map_or(Effect::Nothing, |it| Effect::Alters(self.all(it)))
            }
            "repair" => Effect::Alters(self.all(rest)),
            "insert" | "replace" => {
                Effect::Writes(self.one(skip(
                    rest,
                    &["low_priority", "high_priority", "delayed", "ignore", "into"],
                )))
            }
            _ => Effect::Writes(self.all(rest)),
        }
    }

    fn dropped_database(&self, tokens: &[Token]) -> Option<String> {
        let starts = [
            "drop database",
            "drop schema",
            "create or replace database",
            "create or replace schema",
        ];
        let rest = skip(starts.iter().find_map(|words| after(tokens, words))?, &["if exists"]);
        Some(TableName::new(rest.first()?.name()?, "", self.ignores_case).database)
    }

    fn alteration(&self, tokens: &[Token]) -> Effect {
        let table = after(skip(tokens, &["online", "ignore"]), "table");
        let Some((name, rest)) = table.and_then(|it| self.first(skip(it, &["if exists"]))) else {
            return Effect::Nothing;
        };
        let is_harmless = |clause| HARMLESS.iter().any(|words| after(clause, words).is_some());
        // IGNORE drops the rows that a new unique index has no room for. No comma comes before PARTITION BY.
        let hides_more = ["ignore", "partition by"]
            .iter()
            .any(|words| after_each(tokens, words).next().is_some());
        if clauses(rest).all(is_harmless) && !hides_more {
            return Effect::Nothing;
        }
        let renamed = after_each(rest, "rename").map(|it| skip(it, &["to", "as"]));
        let others = renamed.chain(after_each(rest, "table")).flat_map(|it| self.one(it));
        Effect::Alters([name].into_iter().chain(others).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn effect(sql: &str) -> String {
        let show = |what, names: &[TableName]| {
            let streamed = names
                .iter()
                .map(TableName::to_string)
                .filter(|it| it.ends_with(".t") || it.contains('`'));
            format!("{what} {}", streamed.collect::<Vec<_>>().join(" "))
        };
        match (Names { database: "d", ignores_case: false }).effect(&tokens(sql, 0)) {
            Effect::Truncates(name) => show("truncates", &[name]),
            Effect::Alters(names) => show("alters", &names),
            Effect::Writes(names) => show("writes", &names),
            other => format!("{other:?}"),
        }
    }

    #[test]
    fn a_statement_is_judged_by_what_it_can_do_to_rows() {
        for (sql, due) in [
            ("/* app */ TRUNCATE TABLE `e`.`t`", "truncates e.t"),
            ("truncate `a``b.c`", "truncates d.`a``b.c`"),
            ("SET STATEMENT lock_wait_timeout=1 FOR TRUNCATE t", "truncates d.t"),
            ("rename /* gh-ost */ table t to _t_del, _t_gho to e.t", "alters d.t e.t"),
            ("DROP TABLE IF EXISTS `x`,`t` /* generated by server */", "alters d.t"),
            ("CREATE OR REPLACE TABLE t (id int)", "alters d.t"),
            ("ALTER TABLE t ADD INDEX (a, b), ALGORITHM=INPLACE", "Nothing"),
            ("ALTER TABLE t ADD INDEX (a), DROP b", "alters d.t"),
            ("ALTER IGNORE TABLE t ADD UNIQUE (a)", "alters d.t"),
            ("/*!50100 ALTER TABLE t DROP PARTITION p */", "alters d.t"),
            ("ALTER TABLE x EXCHANGE PARTITION p WITH TABLE t", "alters d.t"),
            ("ALTER TABLE x RENAME TO t", "alters d.t"),
            ("ALTER TABLE x ADD t int COMMENT 'it\\'s table t' REFERENCES t (id)", "alters "),
            ("CREATE TABLE IF NOT EXISTS t (id int)", "Nothing"),
            ("CREATE TABLE x AS SELECT f()", "writes "),
            ("CREATE TRIGGER g AFTER INSERT ON t FOR EACH ROW DELETE FROM t", "Nothing"),
            ("DROP TEMPORARY TABLE t", "Nothing"),
            ("DROP SCHEMA IF EXISTS e", "DropsDatabase(\"e\")"),
            ("REPLACE INTO percona.checksums SELECT count(*) FROM t", "writes "),
            ("-- why\nUPDATE x JOIN t SET t.a = 1", "writes d.t"),
            ("ROLLBACK TO `s`", "RollsBack"),
        ] {
            assert_eq!(effect(sql), due, "{sql}");
        }
    }

    #[test]
    fn fuzzed_statements() {
        let samples =
            ["/*!5 ALTER TABLE `é`.t RENAME TO \"x\" */ -- 'a\\'", "UPDATE t SET a = 'b''c' # d"];
        crate::fuzz::text(2000, &samples, |sql| effect(sql) != "Nothing");
    }
}
