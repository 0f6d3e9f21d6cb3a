//! Rows on their way to write.lua, and the call that takes them there.

use std::io::Write;
use std::sync::Arc;

use redis::{Cmd, RedisWrite, Value as Reply, cmd};

use super::errors::NOT_A_HASH;
use super::node::{WRITE, WRITE_RECORDS};
use super::pack;
use super::target::Target;
use crate::error::{Error, Result};
use crate::model::Row;
use crate::sink::row_refused;

/// What a script must find before it changes anything: a field of a hash, and its value.
pub struct Guard<'a> {
    pub hash: &'a str,
    pub field: &'a str,
    pub value: &'a str,
}

/// A command on the guard's hash, without the key.
pub type Step = Vec<String>;

/// Where a row's name and its packed values are, from and to.
#[derive(Clone, Copy)]
pub struct Entry {
    target: usize,
    name: (usize, usize),
    values: (usize, usize),
}

impl Entry {
    /// Of its values.
    pub fn size(&self) -> usize {
        self.values.1 - self.values.0
    }

    fn is_delete(&self) -> bool {
        self.size() == 0
    }
}

/// No name is in it twice.
#[derive(Default)]
pub struct Pending {
    pub targets: Vec<Arc<Target>>,
    pub entries: Vec<Entry>,
    names: Vec<u8>,
    values: Vec<u8>,
}

impl Pending {
    pub fn size(&self) -> usize {
        self.names.len() + self.values.len()
    }

    pub fn name(&self, entry: &Entry) -> &[u8] {
        &self.names[entry.name.0..entry.name.1]
    }

    /// Once the last script is made, since the driver copies that twice more.
    pub fn free_values(&mut self) {
        self.values = Vec::new();
    }

    /// Adds a change to the last of `targets`.
    fn push(
        &mut self,
        name: impl FnOnce(&Target, &mut Vec<u8>) -> Result<()>,
        values: impl FnOnce(&Target, &mut Vec<u8>) -> Result<()>,
    ) -> Result<()> {
        let (target, starts) = (self.targets.len() - 1, (self.names.len(), self.values.len()));
        name(&self.targets[target], &mut self.names)?;
        values(&self.targets[target], &mut self.values)?;
        let (name, values) = ((starts.0, self.names.len()), (starts.1, self.values.len()));
        self.entries.push(Entry { target, name, values });
        Ok(())
    }

    pub fn put(&mut self, row: Row<'_>) -> Result<()> {
        self.push(|target, out| target.print_name(row, out), |it, out| it.pack_row(row, out))
    }

    pub fn delete(&mut self, row: Row<'_>) -> Result<()> {
        self.push(|target, out| target.print_name(row, out), |_, _| Ok(()))
    }

    /// With a text for each column, or none to delete the hash.
    pub fn put_texts(&mut self, name: &[u8], texts: &[Option<&[u8]>]) -> Result<()> {
        let name = |_: &Target, out: &mut Vec<u8>| {
            out.extend_from_slice(name);
            Ok(())
        };
        self.push(name, |_, out| pack_texts(texts, out))
    }

    pub fn script(&self, guard: &Guard, first: &[Step], entries: &[Entry], last: &[Step]) -> Cmd {
        let mut command = cmd("EVALSHA");
        let script = if entries.is_empty() { &WRITE_RECORDS } else { &WRITE };
        command.arg(script.get_hash()).arg(entries.len() + 1).arg(guard.hash);
        entries.iter().for_each(|entry| command.write_arg(self.name(entry)));
        command.arg(guard.field).arg(guard.value);
        for steps in [first, last] {
            command.arg(serde_json::to_string(steps).expect("strings are JSON"));
        }
        let kind = |entry: &Entry| (entry.target, entry.is_delete());
        for run in entries.chunk_by(|one, other| kind(one) == kind(other)) {
            let target = &self.targets[run[0].target];
            let (width, fields) = match run[0].is_delete() {
                true => (0, &pack::array(0)[..]),
                false => (target.table.columns().len(), &target.fields[..]),
            };
            let (length, count) = (pack::array(2 + run.len() * width), pack::integer(run.len()));
            let rows = run.iter().map(|entry| &self.values[entry.values.0..entry.values.1]);
            let mut argument = command.writer_for_next_arg();
            for part in [&length[..], fields, &count].into_iter().chain(rows) {
                argument.write_all(part).expect("it writes to memory");
            }
        }
        command
    }

    /// The error for a script that refused one of its `entries`.
    pub fn refusal(&self, entries: &[Entry], reply: &Reply) -> Option<Error> {
        let Reply::ServerError(error) = reply else { return None };
        let index: usize = error.details().filter(|_| error.code() == NOT_A_HASH)?.parse().ok()?;
        let entry = entries.get(index)?;
        let Target { table, layout, .. } = &*self.targets[entry.target];
        let key = layout.parse(self.name(entry)).map(|key| table.show_key(key.get(0)).to_string());
        let fix = "Delete or rename that key, or give the table another `target`";
        Some(row_refused(table, None, "its key holds something that is not a hash", fix, key))
    }
}

fn pack_texts(texts: &[Option<&[u8]>], out: &mut Vec<u8>) -> Result<()> {
    for text in texts {
        match text {
            Some(text) => pack::string(out, |out| out.extend_from_slice(text)),
            None => out.push(pack::FALSE),
        }
    }
    Ok(())
}
