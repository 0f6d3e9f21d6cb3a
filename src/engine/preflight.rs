//! Everything that would keep a stream from starting, found at once and without a write.

use std::sync::Arc;

use super::survey::Survey;
use super::{Ends, Pipeline};
use crate::error::{Error, Result};
use crate::model::{Finding, Severity, Table};
use crate::source::Standing;

impl Pipeline {
    /// Looks at each end even if the other cannot be reached.
    pub async fn preflight(&self) -> Vec<Finding> {
        let (source, sink) = futures::join!(self.primary(), self.connect.sink(&self.config));
        let flatten =
            |found: Result<Vec<Finding>>| found.unwrap_or_else(|error| vec![error.into()]);
        let mut findings = match (source, sink) {
            (Ok(source), Ok(sink)) => {
                let ends = Ends { source, sink };
                match self.survey(&ends).await {
                    Ok(survey) => flatten(self.findings(&ends, &survey).await),
                    Err(error) => {
                        let tables: Vec<_> = ends
                            .source
                            .describe()
                            .await
                            .into_iter()
                            .flatten()
                            .flatten()
                            .map(Arc::new)
                            .collect();
                        let (source, sink) = futures::join!(
                            ends.source.preflight(Standing::Running),
                            ends.sink.preflight(&tables, &[])
                        );
                        let mut findings = [flatten(source), flatten(sink)].concat();
                        // A missing right has a fix of its own, which says more than the failure that it causes.
                        let is_explained = error.reason == "PermissionDenied"
                            && findings.iter().any(|finding| finding.severity == Severity::Error);
                        if !is_explained && !findings.contains(&error.clone().into()) {
                            findings.push(error.into());
                        }
                        findings
                    }
                }
            }
            (Ok(source), Err(error)) => {
                [flatten(source.preflight(Standing::Running).await), vec![error.into()]].concat()
            }
            (Err(error), Ok(sink)) => {
                [vec![error.into()], flatten(sink.preflight(&[], &[]).await)].concat()
            }
            (Err(source), Err(sink)) => vec![source.into(), sink.into()],
        };
        findings.sort_by_key(|finding| finding.severity);
        findings.dedup();
        findings
    }

    pub(super) async fn findings(&self, ends: &Ends, survey: &Survey) -> Result<Vec<Finding>> {
        let tables: Vec<Arc<Table>> = survey.tables.iter().flatten().cloned().collect();
        let new: Vec<_> = tables.iter().filter(|table| survey.is_new(table)).cloned().collect();
        let evidence = self.collect_sink_evidence(
            &*ends.sink,
            &survey.evidence.history,
            survey.stored.current().as_ref(),
        );
        let binding = async {
            match ends.source.require_bound_sink(&evidence).await {
                Err(error) if error.reason == "SlotTaken" => Ok(vec![error.into()]),
                outcome => outcome.map(|()| Vec::new()),
            }
        };
        let (binding, source, sink) = futures::try_join!(
            binding,
            ends.source.preflight(survey.standing()),
            ends.sink.preflight(&tables, &new)
        )?;
        Ok([binding, source, sink].concat())
    }

    /// A survey that fails for want of a right reports every missing right.
    pub(super) async fn survey_or_explain(&self, ends: &Ends) -> Result<Survey> {
        match self.survey(ends).await {
            Err(error) if error.reason == "PermissionDenied" => {
                Err(require_passed(&self.preflight().await).err().unwrap_or(error))
            }
            survey => survey,
        }
    }
}

/// One error for all that preflight refuses.
pub fn require_passed(findings: &[Finding]) -> Result<()> {
    let errors: Vec<_> =
        findings.iter().filter(|finding| finding.severity == Severity::Error).collect();
    match errors[..] {
        [] => Ok(()),
        [only] => Err(Error::refused(
            "PreflightFailed",
            format!("Preflight failed: {}", only.message),
            format!("Fix: {}", only.fix),
        )),
        _ => {
            let lines = errors.iter().zip(1..).map(|(finding, number)| {
                format!("\n{number}. {}. Fix: {}", finding.message, finding.fix)
            });
            Err(Error::refused(
                "PreflightFailed",
                format!("Preflight found {} problems:{}", errors.len(), lines.collect::<String>()),
                "",
            ))
        }
    }
}
