//! Ostler's harnesses: templates, their checks, tools over MCP, and deployment.

mod checker;
pub mod code;
pub mod deploy;
pub mod exports;
mod harness;
pub mod manifest;
mod problem;
mod serve;
pub mod structure;
pub mod templates;
pub mod text;
pub mod tool;
pub mod tree;
pub mod yaml;

pub use harness::Harness;
pub use problem::{Problem, Problems};
pub use serve::serve;

pub const MANIFEST: &str = "adapter.yaml";
/// The instructions.
pub const CONTEXT: &str = "ADAPTER.md";
/// A trained harness's record. It needs no entry under `structure`.
pub const CARD: &str = "CARD.md";
