//! Removes a key's former spelling, where the log does not name it.
//!
//! To a source that ignores case, `abc` and `ABC` are one key; to a sink they are two. A log that keeps
//! one change for each key reports only one of them. So when the target lacks the key of an update or a
//! delete, its keys are searched for others that look alike, and the source says which are the same.

use std::sync::Arc;

use futures::TryStreamExt;
use hashbrown::{HashMap, HashSet};
use icu_normalizer::DecomposingNormalizerBorrowed;

use super::writer::Writer;
use crate::error::Result;
use crate::model::{Change, Delta, Kind, Op, Row, Rows, Table, Value};

impl Writer {
    /// Puts a delete before each change for every other spelling of its key that the target has.
    pub(super) async fn delete_other_spellings(
        &mut self,
        table: &Table,
        delta: Delta,
    ) -> Result<Delta> {
        let (narrow, keys) = (Arc::new(table.key_only()), table.keys_of(delta.rows.iter()));
        let outlines: Vec<_> = keys.iter().map(|key| outline(&narrow, key)).collect();
        let in_doubt = self.in_doubt(&narrow, &delta, &keys).await?;
        let wanted: HashSet<_> = in_doubt.into_iter().map(|index| &outlines[index]).collect();
        let mut alike = Rows::default();
        if !wanted.is_empty() {
            let mut keep = |keys: &Rows| {
                let found = keys.iter().filter(|&key| wanted.contains(&outline(&narrow, key)));
                found.for_each(|key| alike.push(key));
            };
            self.uncommitted_keys.get(&table.name).into_iter().for_each(&mut keep);
            let mut pieces = self.sink.scan(narrow.clone());
            while let Some(piece) = pieces.try_next().await? {
                keep(&narrow.keys_of(piece.iter()));
            }
        }

        let mut spellings = HashMap::<_, HashSet<_>>::new();
        for key in alike.iter() {
            spellings.entry(outline(&narrow, key)).or_default().insert(key);
        }
        let (mut pairs, mut places) = (Vec::new(), Vec::new());
        for (place, (key, outline)) in keys.iter().zip(&outlines).enumerate() {
            let known = spellings.entry(outline.clone()).or_default();
            known.insert(key);
            pairs.extend(known.iter().filter(|&&other| other != key).map(|&other| [other, key]));
            places.resize(pairs.len(), place);
        }
        if pairs.is_empty() {
            return Ok(delta);
        }
        let answers = self.source.are_one_key(table, &pairs).await?;
        let same = places.into_iter().zip(&pairs).zip(answers).filter(|&(_, same)| same);
        let mut others = same.map(|((place, pair), _)| (place, pair[0])).peekable();
        let (mut out, mut gone) = (Delta::default(), HashSet::new());
        for (place, ((change, row), key)) in delta.iter().zip(keys.iter()).enumerate() {
            while let Some((_, other)) = others.next_if(|&(at, _)| at == place) {
                if gone.insert(other) {
                    let old = table.rows_of_keys(&Rows::from_iter([other]));
                    out.push(Change { op: Op::Delete, ..change }, old.get(0));
                }
            }
            _ = if change.op.leaves_row() { gone.remove(&key) } else { gone.insert(key) };
            out.push(change, row);
        }
        Ok(out)
    }

    /// The changes whose key the target may have in another spelling.
    async fn in_doubt(&mut self, narrow: &Table, delta: &Delta, keys: &Rows) -> Result<Vec<usize>> {
        let state = &self.state.tables[&narrow.name];
        let position = state.position.as_ref().map_or(0, |position| position.order);
        // A target that is ahead of its position may have any spelling since then, or several.
        if position < state.replay_until
            || self.written(&narrow.name).is_some_and(|last| last.order() >= position)
        {
            return Ok((0..delta.len()).collect());
        }
        let mut seen = HashSet::new();
        let mut doubtful: Vec<_> = (0..delta.len())
            .filter(|&index| seen.insert(keys.get(index)) && delta.changes[index].op != Op::Insert)
            .collect();
        if !doubtful.is_empty() {
            let asked = doubtful.iter().map(|&index| keys.get(index)).collect();
            let pieces: Vec<_> = self.sink.fetch(narrow, &asked).await?.try_collect().await?;
            let found = narrow.keys_of(pieces.iter().flat_map(Rows::iter));
            let present: HashSet<_> = found.iter().collect();
            doubtful.retain(|&index| !present.contains(&keys.get(index)));
        }
        Ok(doubtful)
    }
}

/// The same for keys that a collation may hold equal: it has no case, accents, width, kana type or spaces.
fn outline(narrow: &Table, key: Row<'_>) -> Vec<u8> {
    let mut out = Vec::new();
    for (column, value) in narrow.columns().iter().zip(key.values()) {
        let Value::Bytes(bytes) = value else { continue };
        if column.kind == Kind::Text
            && let Some(instant) = parse_instant(bytes)
        {
            out.extend(instant.as_nanosecond().to_be_bytes());
        } else if column.kind == Kind::Text {
            let text = String::from_utf8_lossy(bytes);
            let plain = DecomposingNormalizerBorrowed::new_nfkd().normalize(&text).to_uppercase();
            let kept = plain.chars().filter(|it| it.is_alphanumeric() || it.is_ascii_punctuation());
            let hiragana = |it| match it {
                'ァ'..='ヶ' => char::from_u32(it as u32 - 0x60).unwrap_or(it),
                _ => it,
            };
            let kept: String = kept.map(hiragana).collect();
            out.extend(kept.replace('Æ', "AE").replace('Œ', "OE").replace('Ø', "O").bytes());
        } else {
            out.extend_from_slice(bytes);
        }
        out.push(0);
    }
    out
}

/// Reads `2026-01-31 12:00:00 +02:00`. Such keys are equal if their instants are, whatever their offsets.
fn parse_instant(bytes: &[u8]) -> Option<jiff::Timestamp> {
    let (time, offset) = std::str::from_utf8(bytes).ok()?.trim_end().rsplit_once(' ')?;
    offset.starts_with(['+', '-']).then(|| format!("{time}{offset}").parse().ok()).flatten()
}
