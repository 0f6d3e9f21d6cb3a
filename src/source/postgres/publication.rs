//! The publication, and the ownership of it and of the slot.
//!
//! A slot cannot carry a comment, so the publication's comment names the stream and its slot.

use serde::{Deserialize, Serialize};

use super::PostgresSource;
use super::binding::build_comment;
use super::catalog::{Entry, Relation};
use crate::error::{Error, Result};
use crate::pg::{identifier, list};
use crate::source::SinkIdentity;
use crate::tasks::Limit;

#[derive(Debug, Clone, Deserialize)]
pub struct Publication {
    pub name: String,
    comment: Option<String>,
    pub owned: bool,
    pub all_tables: bool,
    pub all_operations: bool,
    pub generated_columns: Option<String>,
    pub members: Vec<Member>,
}

#[derive(Debug, Clone, Deserialize)]
pub struct Member {
    pub oid: u32,
    pub schema: String,
    pub name: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Claim {
    pub tidemark_stream: String,
    pub slot: String,
    /// None: an earlier release wrote the claim, and no writer has run since.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sink: Option<SinkIdentity>,
}

impl Publication {
    pub fn claim(&self) -> Option<Claim> {
        serde_json::from_str(self.comment.as_ref()?).ok()
    }
}

impl PostgresSource {
    pub(super) async fn publications(&self) -> Result<Vec<Publication>> {
        let sql = "SELECT json_build_object('name', pubname, 'comment', obj_description(p.oid, 'pg_publication'),
                'owned', pg_has_role(pubowner, 'USAGE'), 'all_tables', puballtables,
                'all_operations', pubinsert AND pubupdate AND pubdelete AND pubtruncate,
                'generated_columns', to_jsonb(p)->>'pubgencols',
                'members', (SELECT coalesce(json_agg(json_build_object('oid', c.oid::int8, 'schema', nspname, 'name', relname) ORDER BY nspname, relname), '[]')
                    FROM pg_publication_rel r JOIN pg_class c ON c.oid = prrelid JOIN pg_namespace n ON n.oid = relnamespace
                    WHERE prpubid = p.oid))::text
            FROM pg_publication p ORDER BY pubname";
        self.client.json(sql, &[]).await
    }

    pub(super) fn is_mine(&self, publication: &Publication) -> bool {
        publication.claim().is_some_and(|claim| claim.tidemark_stream == self.settings.stream)
    }

    /// Names the other stream that has this one's slot or publication.
    pub(super) fn rival(&self, publications: &[Publication]) -> Option<Error> {
        let settings = &self.settings;
        publications.iter().filter(|publication| !self.is_mine(publication)).find_map(|publication| {
            let claim = publication.claim()?;
            let (what, name) = [("slot", &claim.slot, &settings.slot), ("publication", &publication.name, &settings.publication)]
                .into_iter()
                .find_map(|(what, theirs, ours)| (theirs == ours).then_some((what, ours)))?;
            Some(Error::refused(
                "SlotTaken",
                format!("The {what} {name} belongs to the stream {}", claim.tidemark_stream),
                format!("Give this stream a {what} of its own, or run `tidemark cleanup` for the other"),
            ))
        })
    }

    /// The statement that publishes `tables`.
    pub(super) fn publish_statement(
        &self,
        existing: Option<&Publication>,
        tables: &[&Relation],
    ) -> String {
        let (name, tables) = (
            identifier(&self.settings.publication),
            list(tables.iter().map(|table| table.own_rows())),
        );
        match existing {
            Some(_) => format!("ALTER PUBLICATION {name} ADD TABLE {tables};"),
            // Without this, version 18 refuses updates where a generated column is part of the replica identity.
            None if self.pool.server.version >= 180_000 => format!(
                "CREATE PUBLICATION {name} FOR TABLE {tables} WITH (publish_generated_columns = stored);"
            ),
            None => format!("CREATE PUBLICATION {name} FOR TABLE {tables};"),
        }
    }

    pub(super) async fn publish(&self) -> Result<bool> {
        let has_our_name =
            |publication: &Publication| publication.name == self.settings.publication;
        let existing = self.publications().await?.into_iter().find(has_our_name);
        if self.corrections(existing.as_ref(), &self.surveyed_entries().await?).is_empty() {
            return Ok(false);
        }
        let statements = self.corrections(existing.as_ref(), &self.entries().await?);
        if !statements.is_empty() {
            self.alter(&statements).await?;
        }
        Ok(true)
    }

    /// The statements that make the publication hold just the stream's tables.
    fn corrections(&self, existing: Option<&Publication>, entries: &[Entry]) -> String {
        let settings = &self.settings;
        // A table that cannot be described may have no replica identity, and must not be published.
        let unpublished = |entry: &&Entry| {
            entry.table().is_ok()
                && entry.relation.as_ref().is_some_and(|relation| !relation.is_published())
        };
        let missing: Vec<_> = entries
            .iter()
            .filter(unpublished)
            .filter_map(|entry| entry.relation.as_ref())
            .collect();
        let name = identifier(&settings.publication);
        let mut statements = String::new();
        if !missing.is_empty() {
            statements += &self.publish_statement(existing, &missing);
        }
        match existing {
            None if !missing.is_empty() => {
                statements += &build_comment(&format!("PUBLICATION {name}"), &self.build_claim());
            }
            Some(publication) if self.is_mine(publication) && publication.owned => {
                let wanted = |member: &&Member| {
                    entries.iter().any(|entry| {
                        entry.relation.as_ref().is_some_and(|relation| relation.oid == member.oid)
                    })
                };
                for member in publication.members.iter().filter(|member| !wanted(member)) {
                    statements += &format!(
                        "ALTER PUBLICATION {name} DROP TABLE ONLY {};",
                        crate::pg::qualified(&member.schema, &member.name)
                    );
                }
            }
            _ => {}
        }
        statements
    }

    /// Gives up rather than wait in a lock queue, where the application's own statements would line up behind.
    /// For the same reason it does not hold its locks while waiting for a synchronous standby.
    pub(super) async fn alter(&self, statements: &str) -> Result<()> {
        let client = self.acquire_client().await?;
        client
            .run(
                Limit::Bulk,
                &format!("BEGIN READ WRITE; SET LOCAL lock_timeout = '5s'; SET LOCAL synchronous_commit = local; {statements} COMMIT"),
            )
            .await?;
        self.pool.give_back(client);
        Ok(())
    }
}
