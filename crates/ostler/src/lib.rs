//! Ostler runs AI agents as supervised services, meters every token and holds them to hard budgets.
//!
//! A program that uses [`Client`] must call [`enter`] first thing in `main`: the daemon, its launcher and the
//! keepers are that same program, started again in other roles. One that cannot, such as a test, names another
//! program with [`Client::with_program`].
//!
//! ```no_run
//! fn main() -> ostler::Result<()> {
//!     ostler::enter();
//!     let client = ostler::Client::from_env()?;
//!     client.register("scout", ostler::api::Adapter::Manifest("my-adapter".into()))?;
//!     client.set_config("scout", "budget.tokens.per_run", "50000")?;
//!     client.start("scout")?;
//!     for event in client.subscribe(ostler::Subscription::after(0)) {
//!         println!("{:?}", event?.record);
//!     }
//!     Ok(())
//! }
//! ```

mod client;
mod feed;
pub mod kit;
mod mode;
mod takeover;
mod verbs;

pub use client::{AsyncClient, Client, Connection, Remote};
pub use feed::{Feed, Subscription};
pub use mode::{Async, Blocking, Mode, Pending};
pub use ostler_core::{
    Error, ErrorKind, Name, Result, api, budget, documents, engine, event, lifecycle, money, policy, pool, report,
    store, turn,
};
pub use verbs::Answer;

/// The version and the time of the source, as `VERSION+SECONDS`. A later build takes over from an earlier daemon.
pub const BUILD: &str = concat!(env!("CARGO_PKG_VERSION"), "+", env!("OSTLER_SOURCE_TIME"));

/// Returns at once, unless this process was started as one of Ostler's own; then it never returns.
pub fn enter() {
    ostler_process::service::enter(BUILD, ostler_daemon::main);
}
