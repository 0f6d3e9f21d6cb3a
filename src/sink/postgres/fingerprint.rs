//! What the catalog shows of changes to a target's rows that no row write explains.

use std::collections::BTreeMap;

use super::target::{TARGET_RELATIONS, pairs};
use super::{PostgresSink, parsed};
use crate::error::Result;

/// Each is text for the target `c`, or for `tree.oids`: it and its partitions. An `xmin` also
/// reveals a change that has since been undone.
const FACTS: &str = "
    -- Storage: drop and create, TRUNCATE, any rewrite, SET UNLOGGED; row security.
    (SELECT string_agg(concat_ws(',', r.oid, r.relkind, r.relfilenode, r.relpersistence, r.relrowsecurity, r.relforcerowsecurity),
        ';' ORDER BY r.oid) FROM pg_class r WHERE r.oid = ANY (tree.oids)),
    (SELECT string_agg(concat_ws(',', i.inhrelid, i.inhparent, i.xmin), ';' ORDER BY i.inhrelid, i.inhparent)
        FROM pg_inherits i WHERE i.inhrelid = ANY (tree.oids) AND i.inhrelid <> c.oid),
    (SELECT string_agg(concat_ws(',', a.attnum, a.attname, a.atttypid, a.atttypmod, a.attgenerated), ';' ORDER BY a.attnum)
        FROM pg_attribute a WHERE a.attrelid = c.oid AND a.attnum > 0),
    (SELECT string_agg(concat_ws(',', g.oid, g.xmin), ';' ORDER BY g.oid) FROM pg_trigger g WHERE g.tgrelid = ANY (tree.oids)),
    (SELECT string_agg(concat_ws(',', w.oid, w.xmin), ';' ORDER BY w.oid) FROM pg_rewrite w WHERE w.ev_class = ANY (tree.oids)),
    (SELECT string_agg(concat_ws(',', p.oid, p.xmin), ';' ORDER BY p.oid) FROM pg_policy p WHERE p.polrelid = ANY (tree.oids)),
    -- Enum labels and composite fields, at any depth: stored values only refer to them.
    (WITH RECURSIVE types (oid) AS (
            SELECT atttypid FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND atttypid >= 16384
            UNION SELECT nested.oid FROM types, LATERAL (
                SELECT refobjid FROM pg_depend
                    WHERE classid = 'pg_type'::regclass AND objid = types.oid AND refclassid = 'pg_type'::regclass
                UNION ALL SELECT atttypid FROM pg_type t JOIN pg_attribute ON attrelid = t.typrelid
                    WHERE t.oid = types.oid AND attnum > 0) nested (oid))
        SELECT string_agg(concat(
            ARRAY(SELECT e.oid || '=' || e.enumlabel FROM pg_enum e WHERE e.enumtypid = types.oid ORDER BY e.oid),
            ARRAY(SELECT atttypid FROM pg_type t JOIN pg_attribute ON attrelid = t.typrelid
                WHERE t.oid = types.oid AND attnum > 0 ORDER BY attnum)), ';' ORDER BY types.oid) FROM types),
    -- Tidemark's own tables, so that a running worker notices when one is made unlogged.
    (SELECT count(*) FROM pg_class o JOIN pg_namespace s ON s.oid = o.relnamespace
        WHERE s.nspname = 'tidemark' AND o.relname IN ('streams', 'ledger') AND o.relpersistence <> 'p')";

impl PostgresSink {
    pub(super) async fn read_fingerprints(
        &self,
        targets: &[&str],
    ) -> Result<BTreeMap<String, String>> {
        let sql = format!(
            "SELECT (SELECT to_json(left(encode(sha256(convert_to(json_build_array({FACTS})::text, 'UTF8')), 'hex'), 16))::text
                {TARGET_RELATIONS})
            FROM json_array_elements($1::json) WITH ORDINALITY AS names (wanted, place) ORDER BY place"
        );
        let fingerprints: Vec<Option<String>> =
            self.client.json(&sql, &[&pairs(&parsed(targets)?)]).await?;
        let named = targets.iter().zip(fingerprints);
        Ok(named
            .filter_map(|(&target, fingerprint)| Some((target.to_owned(), fingerprint?)))
            .collect())
    }
}
