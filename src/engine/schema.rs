//! What a change in a table's definition means for its target. Pure.

use std::collections::BTreeSet;

use crate::model::{Alteration, Column, Kind, NativeType, Shape, Table};
use crate::state::{Loss, TableState};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Evolution {
    /// The table as it is now, with what is needed to read older parts of its log.
    pub table: Table,
    pub alterations: Vec<Alteration>,
    /// Set if the log cannot bring the target to the new shape.
    pub loss: Option<Loss>,
    /// Values may have changed without a trace in the log. Only a comparison can tell.
    pub needs_verifying: bool,
    pub new_parts: BTreeSet<String>,
}

pub fn evolve(
    known: &TableState,
    found: &Table,
    widens: impl Fn(&NativeType, &NativeType) -> bool,
) -> Evolution {
    let renamed = with_renames(&known.shape, &found.shape);
    let (old, mut table) = (renamed.as_ref().unwrap_or(&known.shape), found.clone());
    let (mut alterations, mut causes) = (Vec::new(), Vec::new());
    let names = |column: &Column| {
        column.former_names.iter().chain([&column.name]).cloned().collect::<Vec<_>>()
    };
    // Another table under the same name numbers its columns anew, so there an id proves no rename.
    let is_replaced = old.lineage.id != found.shape.lineage.id && old.last_column_id != 0;
    let mut renames = Vec::new();
    for (index, column) in table.shape.columns.iter_mut().enumerate() {
        let before = (old.columns.iter())
            .find(|before| before.id == column.id)
            .filter(|before| !is_replaced || before.name == column.name);
        let name_was_used = old.dropped.contains(&column.name)
            || old
                .columns
                .iter()
                .any(|other| other.id != column.id && names(other).contains(&column.name));
        let is_wider = |before: &Column| {
            before.kind.fits_in(column.kind) && widens(&before.native, &column.native)
        };
        let cause = match before {
            None if column.id <= old.last_column_id => Some("was not streamed before"),
            _ if name_was_used && before.is_none_or(|before| before.name != column.name) => {
                Some("has a name that another column had")
            }
            Some(before) if !is_wider(before) => Some("changed its type"),
            _ => None,
        };
        if let Some(before) = before.filter(|before| before.name != column.name && !name_was_used) {
            renames.push((before.name.clone(), column.name.clone()));
        }
        match (cause, before) {
            (Some(cause), _) => {
                causes.push(format!("its column {} {cause}", column.name));
                let aside = format!(
                    "{}_before_{}",
                    column.name.chars().take(12).collect::<String>(),
                    known.generation + 1
                );
                alterations.push(Alteration::Replace {
                    column: index,
                    aside: format!("{aside}_{}", column.id),
                });
            }
            (None, None) => alterations.push(Alteration::Add(index)),
            (None, Some(before)) => {
                if before.native != column.native || column.nullable && !before.nullable {
                    alterations.push(Alteration::Widen(index));
                }
                column.former_names.extend(names(before));
                column.former_names.remove(&column.name);
                // The catalog forgets a fill when the table is rewritten, but the log may still need it.
                column.fill = before
                    .fill
                    .as_deref()
                    .map(|fill| widen(fill, column.kind))
                    .or(column.fill.take());
            }
        }
    }
    let is_streamed = |name: &String| found.columns().iter().any(|column| column.name == *name);
    // A column that took another's name is not renamed in the target, so its old name is retired too.
    let retired = || {
        old.columns.iter().filter(|before| {
            let is_kept = |column: &Column| column.id == before.id && column.name == before.name;
            !found.columns().iter().any(is_kept)
                && renames.iter().all(|(from, _)| *from != before.name)
        })
    };
    alterations.extend(
        retired()
            .filter(|column| !is_streamed(&column.name))
            .map(|column| Alteration::Retire(column.name.clone())),
    );
    table.shape.dropped.extend(
        old.dropped
            .iter()
            .cloned()
            .chain(retired().flat_map(names))
            .filter(|name| !is_streamed(name)),
    );
    // Renames go first: another column may take a name that one of them frees.
    alterations.splice(0..0, renames.into_iter().map(|(from, to)| Alteration::Rename { from, to }));

    let key = |shape: &Shape| {
        shape.key.iter().map(|&index| shape.columns[index].id).collect::<BTreeSet<_>>()
    };
    if key(old) != key(&found.shape) {
        causes.push("its key changed".to_owned());
    }
    table.shape.columns.reintern();
    let (was, is) = (&old.lineage, &found.shape.lineage);
    Evolution {
        alterations,
        loss: (!causes.is_empty()).then(|| {
            Loss::new(
                "SchemaChanged",
                format!("Table {} cannot be followed: {}", found.name, causes.join("; ")),
            )
        }),
        needs_verifying: was.storage != is.storage && was.definition != is.definition
            || !was.labels.is_subset(&is.labels)
            || !was.list_changed_markers(is).is_empty()
            || renamed.is_some(),
        new_parts: is.parts.difference(&was.parts).cloned().collect(),
        table,
    }
}

/// Where ids are made from names, a new column is one that has gone only if the source has found that
/// name among its `former_names`. Returns the old shape with their new ids, if there are any such.
fn with_renames(old: &Shape, new: &Shape) -> Option<Shape> {
    let lacks = |shape: &Shape, column: &Column| shape.columns.iter().all(|it| it.id != column.id);
    let mut renamed = old.clone();
    for column in new.columns.iter().filter(|column| lacks(old, column)) {
        let is_predecessor =
            |before: &&mut Column| column.former_names.contains(&before.name) && lacks(new, before);
        if let Some(before) = renamed.columns.iter_mut().find(is_predecessor) {
            before.id = column.id;
        }
    }
    Some(renamed).filter(|renamed| renamed != old)
}

pub fn rewritten(name: &str) -> Loss {
    Loss::new(
        "TableRewritten",
        format!("A schema change altered values in {name}, which the log does not carry"),
    )
}

/// Of the kinds that fit in another, only integers change their encoding.
fn widen(value: &[u8], kind: Kind) -> Vec<u8> {
    let width = match kind {
        Kind::Int32 => 4,
        Kind::Int64 => 8,
        _ => value.len(),
    };
    let sign = if value.first().is_some_and(|&top| top >= 0x80) { 0xFF } else { 0 };
    [&vec![sign; width.saturating_sub(value.len())], value].concat()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::sample;

    /// Follows the changes one session after another, and returns the last evolution.
    fn after(changes: &[&dyn Fn(&mut Shape)]) -> Evolution {
        let mut found =
            sample::table(&[("id", Kind::Int32), ("a", Kind::Int16), ("b", Kind::Text)]);
        let mut known = TableState::new(&found, String::new());
        let follow = |change: &&dyn Fn(&mut Shape)| {
            change(&mut found.shape);
            let evolution = evolve(&known, &found, |_, _| true);
            known.shape = evolution.table.shape.clone();
            evolution
        };
        changes.iter().map(follow).collect::<Vec<_>>().pop().unwrap()
    }

    fn followed(changes: &[&dyn Fn(&mut Shape)]) -> Evolution {
        let evolution = after(changes);
        assert_eq!(evolution.loss, None);
        evolution
    }

    fn add(shape: &mut Shape, name: &str) {
        shape.last_column_id += 1;
        shape.columns.push(sample::column(shape.last_column_id, name, Kind::Text));
    }

    #[test]
    fn added_renamed_and_dropped_columns_are_followed() {
        assert_eq!(followed(&[&|_| {}]).alterations, []);
        assert_eq!(followed(&[&|it| add(it, "c")]).alterations, [Alteration::Add(3)]);

        let renamed = followed(&[&|it| it.columns[1].name = "x".into(), &|it| {
            it.columns[1].name = "y".into()
        }]);
        assert_eq!(renamed.alterations, [Alteration::Rename { from: "x".into(), to: "y".into() }]);
        assert_eq!(renamed.table.columns()[1].former_names, ["a".into(), "x".into()].into());

        let dropped = followed(&[&|it| drop(it.columns.pop()), &|it| drop(it.columns.pop())]);
        assert_eq!(dropped.alterations, [Alteration::Retire("a".into())]);
        assert_eq!(dropped.table.shape.dropped, ["a".into(), "b".into()].into());
    }

    #[test]
    fn where_ids_are_names_a_rename_needs_evidence() {
        let by_name = |shape: &mut Shape| shape.last_column_id = 0;
        let replace_b = |shape: &mut Shape| shape.columns[2] = sample::column(9, "x", Kind::Text);
        let replaced = [Alteration::Add(2), Alteration::Retire("b".into())];
        assert_eq!(followed(&[&by_name, &replace_b]).alterations, replaced);

        let rename_b = |shape: &mut Shape| {
            replace_b(shape);
            shape.columns[2].former_names = ["b".into(), "interim".into()].into();
        };
        let renamed = followed(&[&by_name, &rename_b]);
        assert_eq!(renamed.alterations, [Alteration::Rename { from: "b".into(), to: "x".into() }]);
        assert_eq!(renamed.table.columns()[2].former_names, ["b".into(), "interim".into()].into());
        assert!(renamed.needs_verifying);
    }

    #[test]
    fn a_fill_outlives_a_rewrite_and_widens_with_its_column() {
        let widened =
            followed(&[&|it| it.columns[1].fill = Some((-5_i16).to_be_bytes().into()), &|it| {
                it.columns[1] = sample::column(2, "a", Kind::Int64)
            }]);
        assert_eq!(widened.alterations, [Alteration::Widen(1)]);
        assert_eq!(widened.table.columns()[1].fill, Some((-5_i64).to_be_bytes().into()));
    }

    #[test]
    fn what_the_log_cannot_bring_is_a_loss_with_its_cause() {
        let cause = |changes: &[&dyn Fn(&mut Shape)]| after(changes).loss.unwrap().message;
        let drop_b = |it: &mut Shape| drop(it.columns.pop());
        let include_b = |it: &mut Shape| it.columns.push(sample::column(3, "b", Kind::Text));
        let swap =
            |it: &mut Shape| (it.columns[1].name, it.columns[2].name) = ("b".into(), "a".into());
        assert!(cause(&[&|it| it.columns[0].kind = Kind::Int16]).ends_with("id changed its type"));
        assert!(cause(&[&|it| it.key = vec![0, 1]]).ends_with("its key changed"));
        assert!(cause(&[&drop_b, &include_b]).ends_with("b was not streamed before"));
        assert!(cause(&[&drop_b, &|it| add(it, "b")]).ends_with("that another column had"));
        assert!(cause(&[&swap]).ends_with("that another column had"));
    }

    #[test]
    fn values_are_in_doubt_only_after_an_altering_rewrite_or_a_lost_label() {
        let doubts = |changes: &[&dyn Fn(&mut Shape)]| followed(changes).needs_verifying;
        let label = |it: &mut Shape| it.lineage.labels.extend(["1=new".into()]);
        assert!(!doubts(&[&|it| it.lineage.storage.push('2')]));
        assert!(!doubts(&[&|it| it.lineage.definition.push('2')]));
        assert!(doubts(&[
            &|it| (it.lineage.storage, it.lineage.definition) = ("2".into(), "2".into())
        ]));
        assert!(!doubts(&[&label]));
        assert!(doubts(&[&label, &|it| it.lineage.labels.clear()]));
    }
}
