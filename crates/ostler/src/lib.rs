//! Ostler runs AI agents as supervised services, meters every token and holds them to hard budgets.
//!
//! A program that uses [`Client`] must call [`enter`] first thing in `main`: the daemon, its launcher and the
//! keepers are that same program, started again in other roles. One that cannot, such as a test, names another
//! program with [`Client::with_program`].

mod client;
pub mod kit;

pub use client::{Client, Connection, Remote};
pub use ostler_core::{Error, ErrorKind, Name, Result, api, documents, event, pool, turn};

/// Returns at once, unless this process was started as one of Ostler's own; then it never returns.
pub fn enter() {
    ostler_process::service::enter(ostler_daemon::main);
}
