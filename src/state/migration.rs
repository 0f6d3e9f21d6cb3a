//! Brings a stored state up to date with what this release's sources report.

use crate::model::Shape;

/// Format 1 at first had a PostgreSQL publication's row version in a table's id (`table/publication.version/membership`),
/// and under `publish_via_partition_root` each partition's file in its mark (`partition/version/file`).
/// Both are markers now, so that a change leads to a comparison and not at once to a gap.
pub fn migrate_shape(shape: &mut Shape) {
    if shape.columns.first().is_none_or(|column| column.native.dialect != "postgres") {
        return;
    }
    let lineage = &mut shape.lineage;
    let Some((head, tail)) = lineage.id.split_once('.') else { return };
    let Some((version, membership)) = tail.split_once('/') else { return };
    lineage.markers.insert("publication".to_owned(), version.to_owned());
    lineage.id = format!("{head}/{membership}");
    for part in std::mem::take(&mut lineage.parts) {
        let Some((mark, file)) = part.rsplit_once('/') else { continue };
        if let Some((oid, _)) = mark.split_once('/').filter(|_| file != "0") {
            lineage.markers.insert(format!("storage of partition {oid}"), file.to_owned());
        }
        lineage.parts.insert(mark.to_owned());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Kind, sample};

    #[test]
    fn a_publication_version_and_partition_files_become_markers_once() {
        let mut shape = sample::table(&[("id", Kind::Int32)]).shape;
        shape.columns[0].native.dialect = "postgres".to_owned();
        shape.lineage.id = "100/200.755/300".to_owned();
        shape.lineage.parts = ["101/750/0".to_owned(), "102/751/109".to_owned()].into();
        for _ in 0..2 {
            migrate_shape(&mut shape);
            assert_eq!(shape.lineage.id, "100/200/300");
            assert_eq!(Vec::from_iter(&shape.lineage.parts), ["101/750", "102/751"]);
            let markers = [("publication", "755"), ("storage of partition 102", "109")];
            let expected = markers.map(|(name, value)| (name.to_owned(), value.to_owned()));
            assert_eq!(shape.lineage.markers, expected.into());
        }
    }
}
