//! A plan: a read-only comparison, and a digest of all that an approval is to cover.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::accept::require_acceptable;
use super::compare_and_sample;
use super::headroom::{Allowance, MIN_GAP_AGE, RateEvidence, compute_allowance};
use crate::api::bounds::{BoundsGrowth, WriteRate, describe_bounds};
use crate::api::pod::{Bounds, Differences, GapInfo};
use crate::engine::Pipeline;
use crate::engine::compare::{Comparison, TableCounts};
use crate::engine::survey::Survey;
use crate::error::{Error, Result};
use crate::failpoint;
use crate::model::{Severity, Table};
use crate::names;
use crate::retention::judge;
use crate::sink::{Sink, View};
use crate::source::{Scope, Source};
use crate::state::State;

#[derive(Debug, Clone, Default)]
pub struct PlanRequest {
    /// As the manifest spells them, or as reports do. None: those with a gap, or else all.
    pub tables: Vec<String>,
    pub max_rows: Option<u64>,
    /// Plan to pass the gap with no repair.
    pub accept_loss: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    pub format: u32,
    pub stream: String,
    pub digest: String,
    pub nonce: String,
    pub created_at: jiff::Timestamp,
    pub source_identity: String,
    pub committed_offset: Option<String>,
    pub min_available_offset: Option<String>,
    pub high_watermark: Option<String>,
    /// It repairs nothing: its promotion moves the offset over the gap as the targets are.
    #[serde(default)]
    pub accepts_loss: bool,
    /// The files that stood in for the source, if any did.
    #[serde(default)]
    pub exports: Vec<String>,
    /// None: the plan repairs drift, or the source was not asked.
    pub gap: Option<GapInfo>,
    pub replaces_slot: Option<String>,
    pub tables: Vec<TableCounts>,
    pub totals: Differences,
    /// Before `bounds_growth` is added.
    pub bounds: Bounds,
    /// None: the bounds are fixed.
    pub bounds_growth: Option<BoundsGrowth>,
    /// The two fields above in words.
    #[serde(default)]
    pub bounds_summary: String,
    /// None: it was not measured.
    pub write_rate: Option<WriteRate>,
    /// Those that depend on the targets, directly or not. None: the sink would not say.
    pub views: Option<Vec<View>>,
    pub warnings: Vec<String>,
    /// The same as `nonce`, the tables' names, `bounds` and `bounds_growth`, in few bytes.
    pub ticket: String,
}

/// What an execution must be told. All else that the digest binds, it finds out for itself.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Ticket {
    nonce: String,
    allowance: Allowance,
    tables: Chosen,
    pub(super) basis: Basis,
}

/// What a plan rests on. It is part of the digest, so that no approval fits a plan of another kind.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub(super) enum Basis {
    LiveSource,
    Export,
    AcceptedLoss,
}

#[derive(Debug, Clone, PartialEq, Eq)]
enum Chosen {
    Named(Vec<String>),
    /// One bit for each of the stream's tables, in the order of their names.
    Marked(Vec<u8>),
}

impl Plan {
    /// From the fields that a reviewer reads, so that editing one of them voids the digest.
    pub fn as_reviewed(&self) -> Ticket {
        Ticket {
            nonce: self.nonce.clone(),
            allowance: Allowance {
                bounds: self.bounds,
                growth: self.bounds_growth,
                write_rate: self.write_rate,
            },
            tables: Chosen::Named(self.tables.iter().map(|table| table.name.clone()).collect()),
            basis: match (self.accepts_loss, self.exports.is_empty()) {
                (true, _) => Basis::AcceptedLoss,
                (false, true) => Basis::LiveSource,
                (false, false) => Basis::Export,
            },
        }
    }
}

impl Ticket {
    /// For the tables that were compared.
    pub(super) fn new(
        basis: Basis,
        comparison: &Comparison,
        evidence: RateEvidence,
        headroom_rows: Option<u64>,
        max_rows: Option<u64>,
    ) -> Result<Self> {
        let allowance = compute_allowance(comparison.totals(), evidence, headroom_rows, max_rows)?;
        Ok(Self {
            nonce: format!("{:016x}", fastrand::u64(..)),
            allowance: match basis {
                Basis::AcceptedLoss => Allowance::NO_WRITES,
                Basis::LiveSource | Basis::Export => allowance,
            },
            tables: Chosen::Named(comparison.counts().into_iter().map(|it| it.name).collect()),
            basis,
        })
    }

    pub fn parse(text: &str) -> Option<Self> {
        let fields: Vec<_> = text.split('.').collect();
        let (&[nonce, upserts, deletes, marks, basis], growth_fields) =
            fields.split_first_chunk()?;
        let growth = match growth_fields {
            [] => None,
            [upserts_per_hour, deletes_per_hour, since, max_rows] => Some(BoundsGrowth {
                upserts_per_hour: upserts_per_hour.parse().ok()?,
                deletes_per_hour: deletes_per_hour.parse().ok()?,
                since: jiff::Timestamp::from_second(since.parse().ok()?).ok()?,
                max_rows: (!max_rows.is_empty()).then(|| max_rows.parse()).transpose().ok()?,
            }),
            _ => return None,
        };
        let bounds =
            Bounds { max_upserts: upserts.parse().ok()?, max_deletes: deletes.parse().ok()? };
        Some(Self {
            nonce: nonce.to_owned(),
            allowance: Allowance { bounds, growth, write_rate: None },
            tables: Chosen::Marked(hex::decode(marks).ok()?),
            basis: [Basis::LiveSource, Basis::Export, Basis::AcceptedLoss]
                .into_iter()
                .find(|&known| basis.parse() == Ok(known as u8))?,
        })
    }

    pub fn bounds(&self) -> Bounds {
        self.allowance.bounds
    }

    pub fn get_bounds_growth(&self) -> Option<BoundsGrowth> {
        self.allowance.growth
    }

    /// Whether it has all of the other's tables.
    pub fn covers(&self, other: &Self) -> bool {
        self.marks_beside(other).is_some_and(|mut marks| marks.all(|(ours, its)| its & !ours == 0))
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.marks_beside(other).is_some_and(|mut marks| marks.any(|(ours, its)| its & ours != 0))
    }

    fn marks_beside(&self, other: &Self) -> Option<impl Iterator<Item = (u8, u8)>> {
        match (&self.tables, &other.tables) {
            (Chosen::Marked(ours), Chosen::Marked(its)) if ours.len() == its.len() => {
                Some(ours.iter().copied().zip(its.iter().copied()))
            }
            _ => None,
        }
    }

    /// Those of `all` that the plan covers, in the order of their names.
    pub(super) fn choose(&self, all: &[Arc<Table>]) -> Vec<Arc<Table>> {
        let is_chosen = |(index, table): &(usize, Arc<Table>)| match &self.tables {
            Chosen::Named(names) => names.contains(&table.name),
            Chosen::Marked(marks) => {
                marks.get(index / 8).is_some_and(|byte| byte >> (index % 8) & 1 == 1)
            }
        };
        by_name(all).into_iter().enumerate().filter(is_chosen).map(|(_, table)| table).collect()
    }

    fn print(&self, all: &[Arc<Table>]) -> String {
        let chosen = self.choose(all);
        let mark = |tables: &[Arc<Table>]| {
            tables.iter().rev().fold(0, |byte, table| {
                byte << 1 | u8::from(chosen.iter().any(|chosen| chosen.name == table.name))
            })
        };
        let marks: Vec<u8> = by_name(all).chunks(8).map(mark).collect();
        let growth_fields = self.allowance.growth.map(|growth| {
            let BoundsGrowth { upserts_per_hour, deletes_per_hour, since, max_rows } = growth;
            let max_rows = max_rows.map(|rows| rows.to_string()).unwrap_or_default();
            format!(".{upserts_per_hour}.{deletes_per_hour}.{}.{max_rows}", since.as_second())
        });
        format!(
            "{}.{}.{}.{}.{}{}",
            self.nonce,
            self.bounds().max_upserts,
            self.bounds().max_deletes,
            hex::encode(marks),
            self.basis as u8,
            growth_fields.unwrap_or_default()
        )
    }

    pub(super) fn digest(&self, stream: &str, survey: &Survey, sink: &dyn Sink) -> Result<String> {
        let (history, all) = (&survey.evidence.history, survey.described()?);
        // A broken log takes a plan for every table, so a table added since makes the plan outdated.
        let broken = survey
            .gap
            .as_ref()
            .filter(|gap| gap.whole.is_some())
            .map(|gap| (gap.tables.keys().collect::<Vec<_>>(), gap.replaces_keeper));
        let log = (self.basis != Basis::Export).then_some((&history.keeper, broken));
        let get_target_name = |table: &Table| sink.target_name(table);
        self.digest_of(stream, survey.state(), &history.identity, &all, get_target_name, log)
    }

    /// `log` is what only the source can tell, and so nothing for a plan from an export.
    pub(super) fn digest_of(
        &self,
        stream: &str,
        state: Option<&State>,
        source: &str,
        all: &[Arc<Table>],
        get_target_name: impl Fn(&Table) -> Result<String>,
        log: impl Serialize,
    ) -> Result<String> {
        let mut tables = Vec::new();
        for table in self.choose(all) {
            let generation = state.map(|state| state.generation(&table.name));
            let columns: Vec<_> = table.columns().iter().map(|column| &column.name).collect();
            tables.push(serde_json::json!([
                table.name,
                get_target_name(&table)?,
                generation,
                columns,
                table.shape.key
            ]));
        }
        let state = state.map(|state| &state.id);
        let Self { nonce, basis, allowance: Allowance { bounds, growth, .. }, .. } = self;
        let mut bound =
            serde_json::json!([nonce, basis, stream, state, source, log, tables, bounds]);
        // A plan with fixed bounds has the digest that earlier releases gave it.
        if let Some(growth) = growth {
            bound = serde_json::json!([bound, growth]);
        }
        Ok(crate::api::short_hash(&bound.to_string(), 16))
    }

    /// What a digest cannot vouch for, checked as an execution begins.
    pub(super) fn require_fit(&self, survey: &Survey, source: &dyn Source) -> Result<()> {
        let all = survey.described()?;
        require_fit(self.basis, &self.choose(&all), survey, source)
    }
}

fn require_fit(
    basis: Basis,
    chosen: &[Arc<Table>],
    survey: &Survey,
    source: &dyn Source,
) -> Result<()> {
    match survey.gap.as_ref().and_then(|gap| gap.whole.as_ref()) {
        Some(loss) if chosen.len() < survey.tables.len() => Err(Error::refused(
            "PlanTooNarrow",
            format!("{}. That is a gap in every table", loss.message),
            "Plan for all tables",
        )),
        _ if basis == Basis::AcceptedLoss => require_acceptable(survey, chosen, source),
        _ => Ok(()),
    }
}

/// How long the targets have gone without changes, if the whole log is lost, nothing has repaired
/// them since, and that is long enough to show a write rate.
fn get_gap_age(survey: &Survey, now: jiff::Timestamp) -> Option<Duration> {
    survey.gap.as_ref()?.whole.as_ref()?;
    let state = survey.state()?;
    let is_unrepaired = state.read_from().is_some() && state.resync.is_none();
    let age = Duration::try_from(now.duration_since(state.as_of)).ok()?;
    (is_unrepaired && state.source == survey.evidence.history.identity && age >= MIN_GAP_AGE)
        .then_some(age)
}

/// Every view that reads a target, or reads such a view.
async fn dependent_views(sink: &dyn Sink, comparison: &Comparison) -> Result<Vec<View>> {
    let targets = comparison.tables.iter().map(|compared| sink.target_name(&compared.table));
    let (mut names, mut views) = (targets.collect::<Result<Vec<_>>>()?, Vec::<View>::new());
    while !names.is_empty() {
        for view in sink.views_on(&std::mem::take(&mut names)).await? {
            if views.iter().all(|known| known.name != view.name) {
                names.push(view.name.clone());
                views.push(view);
            }
        }
    }
    Ok(views)
}

fn by_name(tables: &[Arc<Table>]) -> Vec<Arc<Table>> {
    let mut tables = tables.to_vec();
    tables.sort_by(|one, other| one.name.cmp(&other.name));
    tables
}

impl Pipeline {
    /// Creates nothing, not even a slot: approval may take days.
    pub async fn plan(&self, request: &PlanRequest) -> Result<(Plan, Comparison)> {
        let ends = self.ends().await?;
        let survey = self.survey_or_explain(&ends).await?;
        let all = survey.described()?;
        if all.is_empty() {
            let message = "Every table is held, so there is nothing to plan";
            return Err(Error::refused("AllTablesHeld", message, "Lift `hold` on one"));
        }
        let names = self.scope(request, &survey, &all)?;
        let mut chosen = by_name(&all);
        chosen.retain(|table| names.contains(&table.name));
        let basis = if request.accept_loss { Basis::AcceptedLoss } else { Basis::LiveSource };
        require_fit(basis, &chosen, &survey, &*ends.source)?;
        let mut warnings = Vec::new();
        for finding in self
            .findings(&ends, &survey)
            .await?
            .into_iter()
            .filter(|finding| finding.severity == Severity::Error)
        {
            if matches!(finding.reason.as_str(), "TargetUnfit" | "SlotTaken") {
                return Err(Error::refused(&finding.reason, finding.message, finding.fix));
            }
            warnings.push(format!(
                "Execution will be refused until this is fixed: {}. Fix: {}",
                finding.message, finding.fix
            ));
        }
        let started_at = failpoint::read_clock();
        let headroom_rows = self.config.headroom_rows;
        let needs_rate = headroom_rows.is_none() && !request.accept_loss;
        let window = if needs_rate { self.config.sample_window } else { Duration::ZERO };
        let (comparison, sample) = match self.plan_in_shards(&*ends.source, &chosen, window).await?
        {
            Some(result) => result,
            None => {
                let ranges: Vec<_> =
                    chosen.iter().map(|table| (table.clone(), Scope::default())).collect();
                compare_and_sample(&*ends.source, &*ends.sink, &ranges, window).await?
            }
        };
        let evidence =
            RateEvidence { started_at, sample, gap_age: get_gap_age(&survey, started_at) };
        let ticket = Ticket::new(basis, &comparison, evidence, headroom_rows, request.max_rows)?;
        let digest = ticket.digest(&self.config.id, &survey, &*ends.sink)?;
        let history = &survey.evidence.history;
        let gap = survey
            .gap
            .as_ref()
            .filter(|gap| chosen.iter().any(|table| gap.tables.contains_key(&table.name)));
        let window = judge(&survey.evidence, Default::default(), &self.config.budget);
        let plan = Plan {
            source_identity: history.identity.clone(),
            committed_offset: window.committed_offset,
            min_available_offset: window.min_available_offset,
            high_watermark: window.high_watermark,
            gap: gap.map(|gap| gap.info.clone()),
            replaces_slot: gap
                .filter(|gap| gap.replaces_keeper && !ends.source.shares_log())
                .map(|_| history.keeper.clone()),
            ..self.draft(&ticket, digest, &all, &comparison, &*ends.sink, warnings).await
        };
        Ok((plan, comparison))
    }

    /// A plan with nothing yet of what the source says.
    pub(super) async fn draft(
        &self,
        ticket: &Ticket,
        digest: String,
        all: &[Arc<Table>],
        comparison: &Comparison,
        sink: &dyn Sink,
        mut warnings: Vec<String>,
    ) -> Plan {
        let (tables, accepts_loss) = (comparison.counts(), ticket.basis == Basis::AcceptedLoss);
        let emptied = tables.iter().filter(|table| {
            table.target_rows > 0 && table.differences.extra_in_target == table.target_rows
        });
        let verb = if accepts_loss { "leave stale" } else { "delete" };
        warnings.extend(emptied.map(|table| format!("This plan would {verb} every row ({}) in the target of {}. Is the source the right one?", table.target_rows, table.name)));
        let views = dependent_views(sink, comparison).await.inspect_err(|error| {
            warnings.push(format!("The views on the targets are not known: {}", error.message))
        });
        Plan {
            format: crate::state::FORMAT,
            stream: self.config.id.clone(),
            digest,
            nonce: ticket.nonce.clone(),
            created_at: jiff::Timestamp::now(),
            source_identity: String::new(),
            committed_offset: None,
            min_available_offset: None,
            high_watermark: None,
            accepts_loss,
            exports: Vec::new(),
            gap: None,
            replaces_slot: None,
            tables,
            totals: comparison.totals(),
            bounds: ticket.bounds(),
            bounds_growth: ticket.allowance.growth,
            bounds_summary: describe_bounds(ticket.bounds(), ticket.allowance.growth),
            write_rate: ticket.allowance.write_rate,
            views: views.ok(),
            warnings,
            ticket: ticket.print(all),
        }
    }

    fn scope(
        &self,
        request: &PlanRequest,
        survey: &Survey,
        all: &[Arc<Table>],
    ) -> Result<Vec<String>> {
        let every = || all.iter().map(|table| table.name.clone()).collect::<Vec<_>>();
        if request.tables.is_empty() {
            return Ok(survey
                .gap
                .as_ref()
                .map_or_else(every, |gap| gap.tables.keys().cloned().collect()));
        }
        let resolve = |wanted: &String| {
            let spelt = self
                .config
                .tables
                .iter()
                .zip(&survey.evidence.history.tables)
                .find(|(config, _)| config.name == *wanted);
            let name = spelt.map_or(wanted, |(_, table)| &table.name);
            let (schema, bare) = names::split(name)?;
            let fits = |table: &&Arc<Table>| {
                table.name == *name
                    || table.bare_name == bare.folded()
                        && schema.as_ref().is_none_or(|schema| table.schema == schema.folded())
            };
            match all.iter().filter(fits).collect::<Vec<_>>()[..] {
                [table] => Ok(table.name.clone()),
                _ => Err(Error::refused(
                    "TableUnknown",
                    format!("{wanted} is not one of the stream's tables, or it is held"),
                    "Name it as spec.tables does",
                )),
            }
        };
        request.tables.iter().map(resolve).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::sample;

    #[test]
    fn a_printed_ticket_chooses_the_same_tables() {
        let mut random = fastrand::Rng::with_seed(8);
        for count in 0..40 {
            let table = |n| Arc::new(Table { name: format!("t{n}"), ..sample::table(&[]) });
            let mut all: Vec<_> = (0..count).map(table).collect();
            let names = all.iter().filter(|_| random.bool()).map(|it| it.name.clone()).collect();
            let bounds = Bounds { max_upserts: random.u64(..), max_deletes: random.u64(..) };
            let (tables, basis) = (Chosen::Named(names), Basis::AcceptedLoss);
            let growth = random.bool().then(|| BoundsGrowth {
                upserts_per_hour: random.u64(..),
                deletes_per_hour: random.u64(..),
                since: jiff::Timestamp::from_second(random.i64(0..1 << 32)).unwrap(),
                max_rows: random.bool().then(|| random.u64(..)),
            });
            let allowance = Allowance { bounds, growth, write_rate: None };
            let ticket = Ticket { nonce: "00ff".to_owned(), allowance, tables, basis };
            let read = Ticket::parse(&ticket.print(&all)).unwrap();
            random.shuffle(&mut all);
            assert_eq!(
                (read.choose(&all), read.allowance, read.basis),
                (ticket.choose(&all), allowance, basis)
            );
        }
    }
}
