//! The two resources, and what the operator and its pods tell each other.

pub mod annotations;
pub mod bounds;
mod connection;
mod crd;
pub mod external;
pub mod guard_only;
pub mod input_limits;
pub mod manifest;
mod mongodb;
pub mod placement;
pub mod plan;
pub mod pod;
#[cfg(test)]
mod reference;
mod rules;
mod schema;
pub mod status;
pub mod stream;

pub use connection::{Connection, SecretKey, Tls};
pub use crd::crds;
pub use plan::ResyncPlan;
pub use stream::CdcStream;

use sha2::{Digest, Sha256};

/// The first `digits` hex digits of the SHA-256 of `text`. Slot names rest on it: never change it.
pub(crate) fn short_hash(text: &str, digits: usize) -> String {
    hex::encode(Sha256::digest(text))[..digits].to_owned()
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
