//! Running processes: the launcher, the keepers and their journals, jobs and sandboxes.
//!
//! All `unsafe` and all OS-specific code of Ostler is in this crate. It knows nothing of budgets or SQLite.
#![allow(unsafe_code)]

#[cfg(not(unix))]
compile_error!("Ostler runs on Unix only; a port needs another implementation of this crate");

mod borrow;
pub mod files;
pub mod folder;
pub mod foreground;
pub mod host;
pub mod job;
pub mod journal;
mod keeper;
mod launcher;
mod link;
mod mask;
pub mod os;
pub mod place;
pub mod protocol;
pub mod room;
pub mod sandbox;
pub mod script;
pub mod service;
pub mod socket;
mod state_dir;

pub use mask::Masker;
pub use state_dir::{Stall, StateDir};

/// Writes to the daemon's log. Unlike `eprintln!`, it does not panic when the disk is full.
fn complain(action: &str, error: &std::io::Error) {
    let _ = std::io::Write::write_all(&mut std::io::stderr(), format!("cannot {action}: {error}\n").as_bytes());
}
