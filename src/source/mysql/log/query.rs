//! An event that holds a statement.

use std::borrow::Cow;
use std::sync::Arc;

use mysql_async::binlog::EventFlags;
use mysql_async::binlog::events::Event;

use super::inflate::inflate;
use super::layout::BINARY_COLLATION;
use super::{kind, little_endian, undecodable};
use crate::error::Result;
use crate::source::mysql::MySqlSource;
use crate::source::mysql::charset::{Charset, Charsets};
use crate::source::mysql::ddl::{TableChange, parse_table_changes};
use crate::source::mysql::sql::TableName;
use crate::source::mysql::statement::{Effect, Names, Token, tokens};

/// In place of the number of accessed databases, if there are too many to list.
const TOO_MANY_DATABASES: u8 = 254;

pub struct Query<'a> {
    /// The session's default.
    pub database: &'a [u8],
    pub text: Cow<'a, [u8]>,
    variables: &'a [u8],
}

impl<'a> Query<'a> {
    pub fn of(event: &'a Event) -> Result<Self> {
        Self::parse(event.header().event_type_raw(), event.data())
            .ok_or_else(|| undecodable("a statement"))
    }

    fn parse(code: u8, mut data: &'a [u8]) -> Option<Self> {
        let header = data.split_off(..if code == kind::EXECUTE_LOAD { 26 } else { 13 })?;
        let variables = data.split_off(..little_endian(&header[11..13]) as usize)?;
        let database = data.split_off(..usize::from(header[8]))?;
        let text = data.get(1..)?;
        let text = if code == kind::COMPRESSED_QUERY { inflate(text)? } else { text.into() };
        Some(Self { database, text, variables })
    }

    /// The session's `sql_mode`, and the collation that the text is in. They are among the first
    /// variables, which is as far as this knows their sizes.
    pub fn session(&self) -> (u64, Option<u16>) {
        let (mut rest, mut mode) = (self.variables, 0);
        let mut find = || loop {
            match rest.split_off_first()? {
                0 | 3 => _ = rest.split_off(..4)?,
                1 => mode = little_endian(rest.split_off(..8)?),
                4 => return Some(little_endian(rest.get(..2)?) as u16),
                6 => _ = super::counted(&mut rest)?,
                _ => return None,
            }
        };
        let collation = find();
        (mode, collation)
    }

    /// The databases of all tables that the statement opened, also through triggers, views and functions.
    /// None: the event does not say, as in MariaDB.
    fn list_accessed_databases(&self) -> Option<Vec<String>> {
        let mut rest = self.variables;
        loop {
            match rest.split_off_first()? {
                7 | 8 => _ = rest.split_off(..2)?,
                0 | 3 | 10 => _ = rest.split_off(..4)?,
                4 => _ = rest.split_off(..6)?,
                1 | 9 => _ = rest.split_off(..8)?,
                5 | 6 => _ = super::counted(&mut rest)?,
                11 => _ = (super::counted(&mut rest)?, super::counted(&mut rest)?),
                12 => break,
                _ => return None,
            }
        }
        let count = *rest.split_off_first().filter(|&&count| count != TOO_MANY_DATABASES)?;
        let names = rest.split(|&byte| byte == 0).take(count.into());
        Some(names.map(|name| String::from_utf8_lossy(name).into_owned()).collect())
    }
}

/// A logged statement, tokenized as its session read it.
pub struct Statement {
    tokens: Vec<Token>,
    default_database: String,
    ignores_case: bool,
    /// So a server marks a statement on a temporary table, which may hide another of its name.
    may_be_temporary: bool,
    /// None: it may have reached any database.
    pub accessed_databases: Option<Vec<String>>,
}

impl Statement {
    /// None: `event` holds no statement, or only begins or commits a transaction.
    pub async fn parse(
        source: &MySqlSource,
        charsets: &mut Charsets,
        event: &Event,
    ) -> Result<Option<Self>> {
        if !kind::is_query(event.header().event_type_raw()) {
            return Ok(None);
        }
        let query = Query::of(event)?;
        if matches!(&*query.text, b"BEGIN" | b"COMMIT") {
            return Ok(None);
        }
        let (mode, collation) = query.session();
        let charset = if query.text.is_ascii() {
            Arc::new(Charset::Utf8)
        } else {
            charsets.of(source, collation.unwrap_or(BINARY_COLLATION)).await?
        };
        let tokens =
            tokens(&String::from_utf8_lossy(charset.decode(&query.text, &mut Vec::new())), mode);
        let ignores_case = source.server.ignores_case();
        let fold_case = |database: &String| TableName::new(database, "", ignores_case).database;
        Ok(Some(Self {
            tokens,
            default_database: String::from_utf8_lossy(query.database).into_owned(),
            ignores_case,
            may_be_temporary: event
                .header()
                .flags()
                .contains(EventFlags::LOG_EVENT_THREAD_SPECIFIC_F),
            accessed_databases: query
                .list_accessed_databases()
                .map(|databases| databases.iter().map(fold_case).collect()),
        }))
    }

    fn get_names(&self) -> Names<'_> {
        Names { database: &self.default_database, ignores_case: self.ignores_case }
    }

    pub fn get_effect(&self) -> Effect {
        match self.get_names().effect(&self.tokens) {
            Effect::Truncates(name) if self.may_be_temporary => Effect::Alters(vec![name]),
            effect => effect,
        }
    }

    pub fn list_table_changes(&self) -> Vec<TableChange> {
        if self.may_be_temporary {
            return Vec::new();
        }
        parse_table_changes(&self.tokens, &self.get_names())
    }
}
