//! A table's rows from a JSON array, bare or wrapped in an object, or from JSON Lines, in bounded memory.
//!
//! Values are cut out as they were written, since a parsed number would lose a decimal's digits.

use std::collections::HashMap;
use std::io::Read;
use std::sync::Arc;

use serde::de::IgnoredAny;

use super::json_wrapper::{RowArray, find_row_arrays};
use crate::model::{Kind, Rows, Table, Value};

const READ_BYTES: usize = if cfg!(test) { 3 } else { 64 << 10 };
/// How much of a wrapper may come before its array of rows, and how much after.
const MAX_WRAPPER_BYTES: usize = 8 << 20;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// What is wrong with the file. It never quotes a value.
pub type Fault = String;

pub struct JsonRows<R> {
    input: R,
    table: Arc<Table>,
    columns: HashMap<String, usize>,
    buffer: Vec<u8>,
    start: usize,
    is_array: bool,
    has_ended: bool,
    /// The input before the array, if an object wraps it, and that array.
    wrapper: Option<(Vec<u8>, RowArray)>,
    pub count: u64,
    /// For each column, whether any row has had it.
    pub seen: Vec<bool>,
}

impl<R: Read> JsonRows<R> {
    pub fn new(input: R, table: Arc<Table>) -> Result<Self, Fault> {
        let mut rows = Self {
            input,
            columns: table.columns().iter().map(|column| column.name.clone()).zip(0..).collect(),
            seen: vec![false; table.columns().len()],
            table,
            buffer: Vec::new(),
            start: 0,
            is_array: false,
            has_ended: false,
            wrapper: None,
            count: 0,
        };
        rows.read_more()?;
        if rows.buffer.starts_with(BYTE_ORDER_MARK) {
            rows.start = BYTE_ORDER_MARK.len();
        }
        match rows.peek()? {
            Some(b'[') => (rows.is_array, rows.start) = (true, rows.start + 1),
            Some(b'{') => rows.enter_wrapper()?,
            Some(_) => return Err("it is neither a JSON array nor JSON Lines, in UTF-8".into()),
            None => return Err("it is empty; a table with no rows is written []".into()),
        }
        Ok(rows)
    }

    /// Skips to the rows, if the first object wraps an array of them.
    fn enter_wrapper(&mut self) -> Result<(), Fault> {
        let has_second_value = |mut json: &[u8]| {
            take_value(&mut json).is_some() && !json.trim_ascii_start().is_empty()
        };
        while self.buffer.len() < MAX_WRAPPER_BYTES
            && !has_second_value(&self.buffer[self.start..])
            && self.read_more()?
        {}
        let json = &self.buffer[self.start..];
        if let Some(&array) = find_row_arrays(json, &self.table).first() {
            self.wrapper = Some((json[..array.offset].to_vec(), array));
            self.is_array = true;
            self.start += array.offset + 1;
        }
        Ok(())
    }

    /// Checks what follows the array: nothing, or the rest of a wrapper with no other rows in it.
    fn check_trailer(&mut self) -> Result<(), Fault> {
        let Some((mut wrapper, array)) = self.wrapper.take() else {
            return self.peek()?.map_or(Ok(()), |_| Err("it goes on after its array".into()));
        };
        while self.buffer.len() - self.start <= MAX_WRAPPER_BYTES && self.read_more()? {}
        wrapper.extend_from_slice(b"null");
        wrapper.extend(self.buffer.drain(self.start..));
        if self.peek()?.is_some() || serde_json::from_slice::<IgnoredAny>(&wrapper).is_err() {
            return Err(format!(
                "the object around its array breaks off, is followed by another, or has more than {} MiB of other fields",
                MAX_WRAPPER_BYTES >> 20
            ));
        }
        let is_ambiguous = find_row_arrays(&wrapper, &self.table)
            .iter()
            .any(|other| other.has_table_name || !other.is_empty && !array.has_table_name);
        if is_ambiguous {
            return Err("it has several arrays that could be the table's rows".into());
        }
        Ok(())
    }

    /// None: there are no more.
    pub fn next_piece(&mut self) -> Result<Option<Rows>, Fault> {
        let mut rows = Rows::default();
        while rows.size() < Rows::PIECE_BYTES && self.reach_row()? {
            self.count += 1;
            self.read_row(&mut rows).map_err(|fault| format!("row {} {fault}", self.count))?;
        }
        Ok((!rows.is_empty()).then_some(rows))
    }

    fn reach_row(&mut self) -> Result<bool, Fault> {
        let next = self.peek()?;
        if self.has_ended || !self.is_array {
            return Ok(next.is_some());
        }
        match next {
            Some(b']') => {
                (self.start, self.has_ended) = (self.start + 1, true);
                self.check_trailer().map(|()| false)
            }
            Some(_) if self.count == 0 => Ok(true),
            Some(b',') => {
                self.start += 1;
                Ok(true)
            }
            _ => Err(format!("its array breaks off after row {}", self.count)),
        }
    }

    fn read_row(&mut self, rows: &mut Rows) -> Result<(), Fault> {
        if self.peek()? != Some(b'{') {
            return Err("is not a JSON object".into());
        }
        let length = loop {
            // A number that the buffer cuts short is not reported as an early end.
            let ends_in_number = self.buffer.last().is_some_and(|last| b"+-.eE".contains(last));
            match length_of_value(&self.buffer[self.start..]) {
                Ok(length) => break length,
                Err(is_early_end) if (is_early_end || ends_in_number) && self.read_more()? => {}
                Err(_) => return Err("is not valid JSON, or breaks off".into()),
            }
        };
        let mut values = vec![&b"null"[..]; self.seen.len()];
        let mut rest = &self.buffer[self.start + 1..self.start + length];
        while let Some((name, value)) = take_value(&mut rest).zip(take_value(&mut rest)) {
            if let Some(&index) = text(name).and_then(|name| self.columns.get(&name)) {
                (values[index], self.seen[index]) = (value, true);
            }
        }
        for ((index, column), value) in self.table.columns().iter().enumerate().zip(values) {
            let name = &column.name;
            if value != b"null" {
                text(value)
                    .and_then(|text| rows.push_with(|out| encode_value(column.kind, &text, out)))
                    .ok_or_else(|| {
                        format!("has a value in {name} that is no {}", column.native.name)
                    })?;
            } else if column.nullable && !self.table.is_key(index) {
                rows.push_value(Value::Null);
            } else {
                return Err(format!("has no value for the column {name}"));
            }
        }
        rows.end_row();
        self.start += length;
        Ok(())
    }

    /// The next byte that is not white space.
    fn peek(&mut self) -> Result<Option<u8>, Fault> {
        loop {
            let rest = self.buffer[self.start..].trim_ascii_start();
            let next = rest.first().copied();
            self.start = self.buffer.len() - rest.len();
            if next.is_some() || !self.read_more()? {
                return Ok(next);
            }
        }
    }

    /// Doubles what is pending, so that a huge row is not parsed over and over.
    fn read_more(&mut self) -> Result<bool, Fault> {
        self.buffer.drain(..std::mem::take(&mut self.start));
        let wanted = READ_BYTES.max(self.buffer.len()) as u64;
        let read = self.input.by_ref().take(wanted).read_to_end(&mut self.buffer);
        read.map(|bytes| bytes > 0).map_err(|error| error.to_string())
    }
}

/// As [`Kind::read`]. An integer may also be written as a float with no fraction, such as `1.0` or `1e3`.
fn encode_value(kind: Kind, text: &str, out: &mut Vec<u8>) -> Option<()> {
    kind.read(text, out).or_else(|| {
        let is_integer = matches!(kind, Kind::Int16 | Kind::Int32 | Kind::Int64);
        let mut digits = Vec::new();
        Kind::Decimal { precision: 19, scale: 0 }
            .read(text, &mut digits)
            .filter(|()| is_integer)?;
        kind.read(str::from_utf8(&digits).ok()?, out)
    })
}

/// The error says whether more input might have made it a value.
fn length_of_value(json: &[u8]) -> Result<usize, bool> {
    let mut values = serde_json::Deserializer::from_slice(json).into_iter::<IgnoredAny>();
    values.next().ok_or(true)?.map_err(|error| error.is_eof())?;
    Ok(values.byte_offset())
}

/// The next name or value inside an object that is known to be valid. None at its end.
pub(super) fn take_value<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let start = rest.iter().position(|byte| !b",: \t\r\n".contains(byte))?;
    let (value, after) = rest[start..].split_at(length_of_value(&rest[start..]).ok()?);
    *rest = after;
    Some(value)
}

/// A string's content, or anything else as it was written.
pub(super) fn text(json: &[u8]) -> Option<String> {
    match json {
        [b'"', ..] => serde_json::from_slice(json).ok(),
        _ => String::from_utf8(json.to_vec()).ok(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::sample;

    fn read(json: &str) -> Result<Vec<Vec<String>>, Fault> {
        let price = Kind::Decimal { precision: 30, scale: 2 };
        let table = sample::table(&[("id", Kind::Text), ("price", price), ("note", Kind::Text)]);
        let (mut reader, mut all) =
            (JsonRows::new(json.as_bytes(), Arc::new(table))?, Rows::default());
        while let Some(rows) = reader.next_piece()? {
            all.append(rows);
        }
        let show = |value: Value<'_>| match value {
            Value::Bytes(bytes) => String::from_utf8_lossy(bytes).into_owned(),
            _ => "NULL".to_owned(),
        };
        Ok(all.iter().map(|row| row.values().map(show).collect()).collect())
    }

    #[test]
    fn an_array_and_lines_give_the_same_exact_rows_wherever_a_read_ends() {
        let one = r#"{"price": -123456789012345678901234.5e+1, "id": "a\"}é", "other": [{}]}"#;
        let other = r#"{ "note" : {"k": [1, null]} , "id":7,"price":null}"#;
        let due = [
            ["a\"}é", "-1234567890123456789012345.00", "NULL"],
            ["7", "NULL", r#"{"k": [1, null]}"#],
        ];
        for padding in 0..40 {
            let one = one.replacen('{', &format!("{{{}", " ".repeat(padding)), 1);
            assert_eq!(read(&format!("\u{feff} [{one} ,\n{other}]\n")).unwrap(), due);
            assert_eq!(read(&format!("{one}\r\n\n{other}")).unwrap(), due);
        }
        assert!(read("[ ]").unwrap().is_empty());
    }

    #[test]
    fn an_array_that_was_cut_short_is_never_taken_for_a_smaller_table() {
        let whole = r#"[{"id": 1, "price": 2.5}, {"id": "b"}]"#;
        for end in 0..whole.len() {
            assert!(read(&whole[..end]).is_err(), "{}", &whole[..end]);
        }
    }

    #[test]
    fn a_wrapper_gives_the_rows_of_its_array() {
        let array = r#"[{"id": 1, "price": 2.5}, {"id": "b"}]"#;
        for wrapper in [
            r#"{"rows": @}"#,
            r#"{"note": @}"#,
            r#"{"id": "export-7", "errors": [], "rows": @, "count": 2}"#,
            r#"{"meta": [{"name": "id"}], "data": @, "rows": 2}"#,
            r#"{"data": {"page": {"items": @}}}"#,
        ] {
            let json = wrapper.replace('@', array);
            assert_eq!(read(&json), read(array), "{json}");
            for end in 0..json.len() {
                assert!(read(&json[..end]).is_err(), "{}", &json[..end]);
            }
        }
        assert_eq!(read(r#"{"count": 0, "rows": []}"#), Ok(Vec::new()));
    }

    #[test]
    fn a_row_with_an_array_is_no_wrapper_and_an_ambiguous_wrapper_is_refused() {
        assert_eq!(read(r#"{"note": [{"id": 7}, {"id": 8}], "id": 1}"#).unwrap()[0][0], "1");
        assert_eq!(read(r#"{"lines": [{"id": 7}], "id": 1} {"id": 2}"#).unwrap()[0][0], "1");
        for json in [
            r#"{"old": [{"id": 1}], "new": [{"id": 2}]}"#,
            r#"{"rows": [{"id": 1}]} {"rows": [{"id": 2}]}"#,
            r#"{"errors": [], "rows": [[1, 2.5]]}"#,
        ] {
            assert!(read(json).is_err(), "{json}");
        }
    }

    #[test]
    fn fuzzed_exports() {
        let samples = [
            r#"{"meta": {"a": []}, "rows": [{"id": 1}], "count": 1}"#,
            r#"[{"id": "\u00e9", "price": -1.5e1}, {"id": 2, "note": [{}]}]"#,
            r#"{"id": 1} {"id": true}"#,
        ];
        crate::fuzz::text(3000, &samples, |json| read(json).is_ok());
    }

    #[test]
    fn a_fault_names_its_row_and_no_value() {
        for (json, due) in [
            (r#"{"id": 1} {"note": "secret"}"#, "row 2 has no value for the column id"),
            (r#"[{"id": 1, "price": "secret"}]"#, "row 1 has a value in price that is no Decimal"),
            (r#"[{"id": 1}, "secret"]"#, "row 2 is not a JSON object"),
            (r#"{"id": secret}"#, "row 1 is not valid JSON"),
            ("[] []", "it goes on after its array"),
            ("id,secret", "it is neither"),
        ] {
            let fault = read(json).unwrap_err();
            assert!(fault.starts_with(due) && !fault.contains("secret"), "{fault}");
        }
    }
}
