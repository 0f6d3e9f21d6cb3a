//! PostgreSQL's dialect, shared by the source and the sink.

mod address;
mod client;
pub mod rows;
mod session;
pub mod types;

pub use address::Address;
pub use client::{Client, Pool, Server, as_text, classify, select, server_error};
pub use session::SESSION;

pub const DIALECT: &str = "postgres";

pub fn identifier(name: &str) -> String {
    postgres_protocol::escape::escape_identifier(name)
}

pub fn literal(text: &str) -> String {
    postgres_protocol::escape::escape_literal(text).trim_start().to_owned()
}

pub fn qualified(schema: &str, name: &str) -> String {
    format!("{}.{}", identifier(schema), identifier(name))
}

pub fn list(items: impl IntoIterator<Item = String>) -> String {
    items.into_iter().collect::<Vec<_>>().join(", ")
}
