//! One error type: what failed, whether trying again can help, and what a person can do.

use std::fmt;

use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Who or what can cure an error.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Class {
    /// Time may: a dropped connection, a busy server.
    Transient,
    /// A person must change a setting, a right or the manifest.
    Refused,
    /// Continuity is disproved or the target differs: only a resync helps.
    NeedsResync,
    /// Another writer holds the fence.
    Fenced,
}

/// `message` and `remedy` go to logs and resources, so they never hold a credential or a row value.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Error {
    pub class: Class,
    /// CamelCase, as the reason of a Kubernetes condition.
    pub reason: String,
    pub message: String,
    /// The next step in plain words; empty where there is none.
    pub remedy: String,
    /// The key of the row at fault. It is a row value, so only a command's own report shows it.
    #[serde(skip)]
    pub key: Option<String>,
    /// Set by [`Self::with_retry_limit`].
    #[serde(rename = "hasRetryLimit", default, skip_serializing_if = "std::ops::Not::not")]
    pub has_retry_limit: bool,
}

/// The reasons of transient errors that stand for a race or a damaged message, and never for an outage.
const RETRY_LIMITED_REASONS: [&str; 6] =
    ["Garbled", "LogRefused", "NoSuchEvent", "SchemaChanged", "TargetMissing", "UnexpectedAnswer"];

impl Error {
    pub fn new(
        class: Class,
        reason: &str,
        message: impl Into<String>,
        remedy: impl Into<String>,
    ) -> Self {
        Self {
            class,
            reason: reason.to_owned(),
            message: message.into(),
            remedy: remedy.into(),
            key: None,
            has_retry_limit: false,
        }
    }

    pub fn refused(reason: &str, message: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self::new(Class::Refused, reason, message, remedy)
    }

    pub fn transient(reason: &str, message: impl Into<String>) -> Self {
        Self::new(Class::Transient, reason, message, "")
    }

    /// For a transient error that is permanent if it recurs on the same input.
    pub fn with_retry_limit(self) -> Self {
        Self { has_retry_limit: true, ..self }
    }

    /// Whether waiting can cure it, however often it has recurred.
    pub fn is_outage(&self) -> bool {
        self.class == Class::Transient
            && !self.has_retry_limit
            && !RETRY_LIMITED_REASONS.contains(&&*self.reason)
    }

    /// The command line's exit code: 1 if the data needs attention, else 2.
    pub fn exit_code(&self) -> u8 {
        if self.class == Class::NeedsResync { 1 } else { 2 }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.message.trim_end_matches('.'))?;
        if self.remedy.is_empty() { Ok(()) } else { write!(f, ". {}", self.remedy) }
    }
}

impl std::error::Error for Error {}
