//! Tells the log that a checkpoint was read from apart from another with the same positions.
//!
//! A server restored from a disk snapshot keeps its identity, its timeline and its slot, and writes
//! new commits where the lost ones were. So a position names the last commit before it, and a
//! reader starts there: the log must show that commit and no other up to the position.

use std::fmt;

/// What lies in the log from `start` up to a position.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Witness {
    pub start: u64,
    /// The time of the commit at `start`. None: there is no commit.
    pub micros: Option<i64>,
    /// For an anchor at `start`: a logical message was committed after it, no later than this time.
    pub message_by: Option<i64>,
}

impl Witness {
    pub fn parse(text: &str) -> Option<Self> {
        let mut witness = Self::default();
        let start = if let Some((start, micros)) = text.split_once('@') {
            witness.micros = Some(micros.parse().ok()?);
            start
        } else if let Some((start, message_by)) = text.split_once('<') {
            witness.message_by = Some(message_by.parse().ok()?);
            start
        } else {
            text
        };
        witness.start = start.parse().ok()?;
        Some(witness)
    }

    /// The commit that a slot confirmed up to `floor` must still send.
    pub fn due_from(self, floor: u64) -> Option<Self> {
        Some(self).filter(|witness| witness.micros.is_some() && witness.start >= floor)
    }
}

impl fmt::Display for Witness {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.start)?;
        self.micros.map_or(Ok(()), |micros| write!(f, "@{micros}"))?;
        self.message_by.map_or(Ok(()), |micros| write!(f, "<{micros}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_commit_is_due_until_the_slot_has_passed_it() {
        let quiet = Witness { start: 70, ..Witness::default() };
        let commit = Witness { micros: Some(-3), ..quiet };
        for witness in [commit, quiet, Witness { message_by: Some(5), ..quiet }] {
            assert_eq!(Witness::parse(&witness.to_string()), Some(witness));
        }
        assert_eq!(Witness::parse(""), None);
        assert_eq!([commit.due_from(70), commit.due_from(71)], [Some(commit), None]);
        assert_eq!(quiet.due_from(0), None);
    }
}
