//! Every setting and right that the source lacks, each with the fix that this server allows.

use serde::Deserialize;

use super::PostgresSource;
use super::catalog::{Entry, Relation};
use super::publication::Publication;
use super::slot::Slot;
use crate::error::Result;
use crate::model::{Finding, Severity, Table};
use crate::pg::{identifier, list};
use crate::source::Standing;

const NEW_PUBLICATION_FIX: &str = "Set spec.source.postgres.publication to an unused name. Tidemark creates that publication, \
    with all rows and changes of the stream's tables, and leaves this one unchanged. A stream that has run before then needs a resync";

#[derive(Debug, Deserialize)]
struct Facts {
    wal_level: String,
    max_slots: usize,
    max_senders: usize,
    senders: usize,
    wal_limit: String,
    may_replicate: bool,
    may_create: bool,
    roles: Vec<String>,
    aurora: bool,
    standby_names: String,
    superusers: Vec<String>,
}

const FACTS: &str = "SELECT json_build_object('wal_level', current_setting('wal_level'),
    'max_slots', current_setting('max_replication_slots')::int, 'max_senders', current_setting('max_wal_senders')::int,
    'senders', (SELECT count(*) FROM pg_stat_replication), 'wal_limit', current_setting('max_slot_wal_keep_size'),
    'may_replicate', EXISTS (SELECT FROM pg_roles WHERE rolname = current_user AND (rolsuper OR rolreplication)
        OR rolname = 'rds_replication' AND pg_has_role(oid, 'MEMBER')),
    'may_create', has_database_privilege(current_database(), 'CREATE'),
    'roles', ARRAY(SELECT rolname FROM pg_roles WHERE rolname IN ('rds_superuser', 'rdsadmin', 'cloudsqlsuperuser', 'neon_superuser', 'supabase_admin', 'azure_pg_admin')),
    'standby_names', current_setting('synchronous_standby_names'), 'superusers', ARRAY(SELECT rolname FROM pg_roles WHERE rolsuper),
    'aurora', EXISTS (SELECT FROM pg_proc WHERE proname = 'aurora_version'))::text";

/// Managed services forbid ALTER SYSTEM. Each leaves a role of its own on the server.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Hosting {
    Own,
    Rds,
    Aurora,
    CloudSql,
    Neon,
    Supabase,
    Azure,
}

impl Hosting {
    fn of(facts: &Facts) -> Self {
        let known = |role: &String| match role.as_str() {
            "rds_superuser" | "rdsadmin" => Some(Self::Rds),
            "cloudsqlsuperuser" => Some(Self::CloudSql),
            "neon_superuser" => Some(Self::Neon),
            "supabase_admin" => Some(Self::Supabase),
            "azure_pg_admin" => Some(Self::Azure),
            _ => None,
        };
        if facts.aurora {
            Self::Aurora
        } else {
            facts.roles.iter().find_map(known).unwrap_or(Self::Own)
        }
    }

    fn set(self, name: &str, value: &str) -> String {
        let (name, value) = match (self, name) {
            (Self::Rds | Self::Aurora, "wal_level") => ("rds.logical_replication", "1"),
            (Self::CloudSql, "wal_level") => ("cloudsql.logical_decoding", "on"),
            _ => (name, value),
        };
        match (self, name) {
            (Self::Own, "max_slot_wal_keep_size") => {
                format!("ALTER SYSTEM SET {name} = '{value}'; SELECT pg_reload_conf();")
            }
            (Self::Own, _) => format!(
                "ALTER SYSTEM SET {name} = {value}; then restart PostgreSQL. On a managed service, which forbids that, set it in the service's parameters"
            ),
            (Self::Rds, _) => format!(
                "Amazon RDS: set {name} = {value} in the instance's DB parameter group, then reboot it"
            ),
            (Self::Aurora, _) => format!(
                "Amazon Aurora: set {name} = {value} in the DB cluster parameter group, then reboot the writer"
            ),
            (Self::CloudSql, _) => format!(
                "Cloud SQL: set the database flag {name} to {value}, which restarts the instance"
            ),
            (Self::Neon, "wal_level") => {
                "Neon: enable Logical Replication in the project's settings".to_owned()
            }
            (Self::Neon, _) => {
                format!("Neon fixes {name}: free what is in use, or ask its support for {value}")
            }
            (Self::Supabase, _) => format!(
                "Supabase: supabase postgres-config update --config {name}={value} --experimental"
            ),
            (Self::Azure, _) => format!(
                "Azure: set the server parameter {name} to {value}, then restart the server"
            ),
        }
    }

    fn grant_replication(self, user: &str) -> String {
        match self {
            Self::Rds | Self::Aurora => format!("GRANT rds_replication TO {user};"),
            Self::Neon => {
                "Neon: use a role made in its console or API, which may replicate".to_owned()
            }
            _ => format!("ALTER ROLE {user} WITH REPLICATION;"),
        }
    }
}

impl PostgresSource {
    pub(super) async fn findings(&self, standing: Standing) -> Result<Vec<Finding>> {
        if self.pool.server.version < 130_000 {
            return Ok(vec![Finding::error(
                "VersionTooOld",
                "The source is older than PostgreSQL 13",
                "Upgrade it",
            )]);
        }
        let (facts, slots, publications, entries) = futures::try_join!(
            self.client.json_one::<Facts>(FACTS, &[]),
            self.slots(),
            self.publications(),
            self.surveyed_entries()
        )?;
        let mut findings = self.server_findings(&facts, &slots, standing);
        if findings.iter().all(|finding| finding.severity != Severity::Error)
            && let Err(error) = self.session().await
        {
            let fix = "Allow the user's replication connections in pg_hba.conf, and in any proxy in front of the server";
            if error.class == crate::error::Class::Transient {
                return Err(error);
            }
            findings.push(Finding::error(&error.reason, error.message, fix));
        }
        findings.extend(self.rival(&publications).map(Finding::from));
        let publication =
            publications.iter().find(|publication| publication.name == self.settings.publication);
        findings.extend(self.publication_findings(&facts, publication, &entries));
        for entry in entries.iter() {
            let table = entry.table();
            if let Some(relation) = &entry.relation {
                findings.extend(self.right_findings(entry, relation, table.as_ref().ok()));
                if let Ok(table) = &table {
                    findings.extend(self.coverage_findings(
                        entry,
                        relation,
                        table,
                        publication,
                        &entries,
                    ));
                }
            }
            findings.extend(table.err().map(Finding::from));
        }
        Ok(findings)
    }

    fn server_findings(&self, facts: &Facts, slots: &[Slot], standing: Standing) -> Vec<Finding> {
        let (hosting, server, name) = (Hosting::of(facts), &self.pool.server, &self.settings.slot);
        let slot = slots.iter().find(|slot| slot.slot_name == *name);
        let mut findings = Vec::new();
        if facts.wal_level != "logical" {
            let message =
                format!("wal_level is {}, and logical replication needs logical", facts.wal_level);
            findings.push(Finding::error("WalLevel", message, hosting.set("wal_level", "logical")));
        }
        if !facts.may_replicate {
            let message = format!("The role {} lacks the REPLICATION right", server.user);
            findings.push(Finding::error(
                "ReplicationRight",
                message,
                format!(
                    "{} -- That lets the role read the changes of every table, and drop any slot",
                    hosting.grant_replication(&identifier(&server.user))
                ),
            ));
        }
        if slots.len() >= facts.max_slots {
            let message = format!(
                "All {} of max_replication_slots are in use; a first copy or a resync needs a free one",
                facts.max_slots
            );
            let fix = hosting.set("max_replication_slots", &(slots.len() + 4).to_string());
            let finding = if slot.is_none() || standing == Standing::New {
                Finding::error
            } else {
                Finding::warning
            };
            findings.push(finding("SlotsFull", message, fix));
        }
        let own_sender = usize::from(slot.is_some_and(|slot| slot.active_pid.is_some()));
        if facts.senders.saturating_sub(own_sender) >= facts.max_senders {
            let message = format!("All {} of max_wal_senders are in use", facts.max_senders);
            let fix = format!(
                "{}. Raise it on each standby first: one with a lower value stops replaying",
                hosting.set("max_wal_senders", &(facts.senders + 4).to_string())
            );
            findings.push(Finding::error("SendersFull", message, fix));
        }
        if facts.wal_limit == "-1" {
            let message = "max_slot_wal_keep_size is unlimited, so a stopped stream can fill the source's disk";
            // A limit below what a slot already retains would invalidate it at the next checkpoint.
            let retained_bytes = slots.iter().filter_map(|slot| slot.retained_bytes).max();
            let limit_mib = (2 * (retained_bytes.unwrap_or(0) >> 20)).max(51_200);
            let fix = format!(
                "{} -- This invalidates any slot that falls more than {limit_mib} MiB behind, a standby's or another tool's too",
                hosting.set("max_slot_wal_keep_size", &limit_mib.to_string())
            );
            findings.push(Finding::warning("WalUnlimited", message, fix));
        }
        if self.matches_standby_names(&facts.standby_names) {
            findings.push(Finding::warning(
                "StandbyNamesMatch",
                format!(
                    "synchronous_standby_names is '{}', which matches the stream's reader. So that it is never counted as a standby, it reconnects each time it advances its slot",
                    facts.standby_names
                ),
                "List the physical standbys there by their application_name. Commits wait if that list lacks the standbys that are running",
            ));
        }
        findings.extend(slot.and_then(Slot::failover_warning));
        let trouble = slot.filter(|_| standing != Standing::Replacing).and_then(|slot| match slot
            .plugin
            .as_deref()
        {
            Some("pgoutput") if slot.database.as_ref() != Some(&server.database) => {
                Some("belongs to another database".to_owned())
            }
            Some("pgoutput") if standing == Standing::New && slot.active_pid.is_some() => {
                Some("is in use by another reader".to_owned())
            }
            Some("pgoutput") => None,
            Some(plugin) => Some(format!("uses the plugin {plugin}, not pgoutput")),
            None => Some("is a physical slot".to_owned()),
        });
        let fix = "Name another in spec.source.postgres.slot, or drop that one if nothing needs it";
        findings.extend(
            trouble.map(|trouble| {
                Finding::error("SlotTaken", format!("The slot {name} {trouble}"), fix)
            }),
        );
        findings
    }

    fn publication_findings(
        &self,
        facts: &Facts,
        publication: Option<&Publication>,
        entries: &[Entry],
    ) -> Vec<Finding> {
        let (server, name) = (&self.pool.server, &self.settings.publication);
        let mut findings = Vec::new();
        if publication.is_some_and(|publication| !publication.all_operations) {
            let fix =
                self.build_option_fix(publication, "publish = 'insert, update, delete, truncate'");
            findings.push(Finding::error(
                "PublicationPartial",
                format!("The publication {name} leaves out some operations"),
                fix,
            ));
        }
        findings.extend(publication.and_then(|it| self.extra_tables(it, entries)));
        let missing: Vec<_> = entries
            .iter()
            .filter_map(|entry| entry.relation.as_ref())
            .filter(|relation| !relation.is_published())
            .collect();
        let mut lacks = Vec::new();
        let mut effects = Vec::new();
        match publication {
            _ if missing.is_empty() => {}
            None if !facts.may_create => {
                lacks.push(format!(
                    "GRANT CREATE ON DATABASE {} TO {};",
                    identifier(&server.database),
                    identifier(&server.user)
                ));
                effects.push("create schemas".to_owned());
            }
            Some(publication) if !publication.owned => {
                lacks.push(format!(
                    "ALTER PUBLICATION {} OWNER TO {};",
                    identifier(name),
                    identifier(&server.user)
                ));
                effects.push("change or drop the publication".to_owned());
            }
            _ => {}
        }
        let owners: std::collections::BTreeSet<_> = missing
            .iter()
            .filter(|relation| !relation.owned)
            .map(|relation| &relation.owner)
            .collect();
        for owner in owners {
            lacks.push(format!("GRANT {} TO {};", identifier(owner), identifier(&server.user)));
            effects.push(if facts.superusers.contains(owner) {
                format!("act as the superuser {owner}, and so write to or drop anything")
            } else {
                format!("write to, alter and drop everything that {owner} owns")
            });
        }
        if !lacks.is_empty() {
            let tables = list(
                missing.iter().map(|relation| crate::names::join(&relation.schema, &relation.name)),
            );
            let widening = if publication.is_some() {
                " Either way the publication widens: its other subscribers receive these tables too."
            } else {
                ""
            };
            let fix = format!(
                "Have the tables' owner run this, once each has a key and a replica identity, without which PostgreSQL refuses its updates: {} \
                 Or let Tidemark do it, which also lets the role {}: {}{widening}",
                self.publish_statement(publication, &missing),
                effects.join(", and "),
                lacks.join(" ")
            );
            findings.push(Finding::error(
                "PublicationRight",
                format!("The role {} may not put {tables} in the publication {name}, which takes CREATE on the database and ownership of each table", server.user),
                fix,
            ));
        }
        findings
    }

    /// Someone else's publication has other subscribers, so no fix changes its options.
    fn build_option_fix(&self, publication: Option<&Publication>, option: &str) -> String {
        if !publication.is_some_and(|publication| self.is_mine(publication)) {
            return NEW_PUBLICATION_FIX.to_owned();
        }
        format!(
            "ALTER PUBLICATION {} SET ({option}); -- This widens the stream's own publication, for any other subscriber too",
            identifier(&self.settings.publication)
        )
    }

    /// The worker takes them out of a publication that it made itself.
    fn extra_tables(&self, publication: &Publication, entries: &[Entry]) -> Option<Finding> {
        let is_streamed = |oid| {
            entries.iter().filter_map(|entry| entry.relation.as_ref()).any(|relation| {
                relation.oid == oid
                    || relation.ancestors.contains(&oid)
                    || relation.named_partitions.iter().any(|partition| partition.oid == oid)
            })
        };
        let extra: Vec<_> = publication.members.iter().filter(|it| !is_streamed(it.oid)).collect();
        let name = &publication.name;
        let (tables, fix) = match extra[..] {
            _ if publication.all_tables => (
                "every table".to_owned(),
                "Use one FOR TABLE: this one also makes PostgreSQL refuse updates of keyless tables".to_owned(),
            ),
            [_, ..] if !(self.is_mine(publication) && publication.owned) => (
                list(extra.iter().map(|it| crate::names::join(&it.schema, &it.name))),
                format!(
                    "If no other subscriber needs them, as it would silently stop receiving them: ALTER PUBLICATION {} DROP TABLE {};",
                    identifier(name),
                    list(extra.iter().map(|member| {
                        format!("ONLY {}", crate::pg::qualified(&member.schema, &member.name))
                    }))
                ),
            ),
            _ => return None,
        };
        let message = format!(
            "The publication {name} also has {tables}; what spec.tables does not name is ignored"
        );
        Some(Finding::warning("PublicationWider", message, fix))
    }

    fn right_findings(
        &self,
        entry: &Entry,
        relation: &Relation,
        table: Option<&Table>,
    ) -> Vec<Finding> {
        let (user, name) = (&self.pool.server.user, &entry.name);
        let mut findings = Vec::new();
        if !relation.schema_usable {
            let fix = format!(
                "GRANT USAGE ON SCHEMA {} TO {};",
                identifier(&relation.schema),
                identifier(user)
            );
            findings.push(Finding::error(
                "SelectRight",
                format!("The role {user} may not use the schema {}", relation.schema),
                fix,
            ));
        }
        let streamed =
            |id| table.is_none_or(|table| table.columns().iter().any(|column| column.id == id));
        if relation.columns.iter().any(|column| streamed(column.id) && !column.readable) {
            let fix = format!("GRANT SELECT ON {} TO {};", relation.sql_name(), identifier(user));
            findings.push(Finding::error(
                "SelectRight",
                format!("The role {user} may not read {name}"),
                fix,
            ));
        }
        if relation.hides_rows {
            let message =
                format!("Row-level security may hide rows of {name} from the role {user}");
            findings.push(Finding::error(
                "RowSecurity",
                message,
                format!(
                    "ALTER ROLE {} BYPASSRLS; -- The role then bypasses the policies of every table that it may access, and the sink receives all rows of {name}",
                    identifier(user)
                ),
            ));
        }
        findings
    }

    /// Whether the log will carry every row and column of the table, once.
    fn coverage_findings(
        &self,
        entry: &Entry,
        relation: &Relation,
        table: &Table,
        publication: Option<&Publication>,
        entries: &[Entry],
    ) -> Vec<Finding> {
        let (name, publication_name) = (&entry.name, &self.settings.publication);
        let mut findings = Vec::new();
        let is_parent = |other: &&Entry| {
            other.relation.as_ref().is_some_and(|other| relation.ancestors.contains(&other.oid))
        };
        if let Some(parent) = entries.iter().find(is_parent) {
            findings.push(Finding::error(
                "TableTwice",
                format!("{name} is a partition of {}, which is streamed too", parent.name),
                "Keep one of the two",
            ));
        }
        let streamed = |id| table.columns().iter().any(|column| column.id == id);
        let stored_generated = relation.columns.iter().any(|column| {
            column.generated == "s" && (streamed(column.id) || relation.identity == 'f')
        });
        if stored_generated
            && publication
                .is_some_and(|publication| publication.generated_columns.as_deref() == Some("n"))
        {
            let fix = self.build_option_fix(publication, "publish_generated_columns = stored");
            findings.push(Finding::error(
                "PublicationPartial",
                format!("The publication leaves out the generated columns of {name}"),
                fix,
            ));
        } else {
            let partitions = relation.named_partitions.iter().map(|partition| &partition.published);
            let published: Vec<_> = partitions.chain([&relation.published]).flatten().collect();
            if published.iter().any(|published| published.rowfilter.is_some()) {
                findings.push(Finding::error(
                    "PublicationPartial",
                    format!("The publication {publication_name} filters the rows of {name}, and Tidemark streams all rows of a table"),
                    format!("If the sink must not receive the rows that the filter hides, take {name} out of spec.tables. Otherwise: {NEW_PUBLICATION_FIX}"),
                ));
            }
            let is_unpublished = |column: &&String| {
                let mut lists =
                    published.iter().filter_map(|published| published.attnames.as_ref());
                lists.any(|names| !names.contains(column))
            };
            let unpublished: Vec<_> =
                table.columns().iter().map(|column| &column.name).filter(is_unpublished).collect();
            if !unpublished.is_empty() {
                findings.push(Finding::error(
                    "PublicationPartial",
                    format!("The publication {publication_name} filters the columns of {name}"),
                    format!(
                        "Add {} to the table's `exclude`. Or, if the sink may receive those columns: {NEW_PUBLICATION_FIX}",
                        serde_json::json!(unpublished)
                    ),
                ));
            }
        }
        for column in relation
            .columns
            .iter()
            .filter(|column| entry.is_wanted(column, &[]) && !entry.is_in_log(column))
        {
            let message = format!(
                "The generated column {} of {name} is not in this server's log, so it is not streamed",
                column.name
            );
            findings.push(Finding::warning(
                "GeneratedColumn",
                message,
                "Compute it in the target, and name it in `exclude` to say so",
            ));
        }
        findings
    }
}
