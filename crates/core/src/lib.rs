//! Ostler's vocabulary and rules. Nothing here does I/O.

pub mod alert;
pub mod api;
pub mod blueprint;
pub mod budget;
pub mod build;
pub mod config;
pub mod documents;
pub mod engine;
mod env;
mod error;
pub mod event;
pub mod json;
pub mod lifecycle;
pub mod manifest;
pub mod money;
mod name;
pub mod pace;
pub mod policy;
pub mod pool;
pub mod report;
pub mod retention;
pub mod status;
pub mod store;
pub mod text;
pub mod turn;
pub mod usage;
pub mod usage_line;
pub mod watch;
pub mod web;

pub use error::{Context, Error, ErrorKind, Result};
pub use name::Name;
#[doc(hidden)]
pub use schemars;
