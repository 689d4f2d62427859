//! Ostler's trainer: rollouts, judges, learners and their history.
//!
//! `search` decides what to do, `trainer` does it or recalls it from the `journal`, and `run` hands over the result.
//! The meter and registered agents are reached through a [`Host`].

mod config;
mod confine;
mod edit;
mod eval;
mod history;
mod host;
mod journal;
mod judge;
mod learner;
mod llm;
mod purse;
mod registered;
mod repair;
mod report;
mod resume;
mod rig;
mod run;
mod search;
mod setup;
pub mod starter;
mod stats;
mod stop;
mod store;
mod summary;
mod tasks;
mod trainer;

pub use edit::unified as diff;
pub use eval::{Evaluation, evaluate};
pub use host::{Agent, Host, Order, Progress, Reading, Spend};
pub use run::train;
pub use search::{Split, Verdict};
pub use setup::{Depth, Setup, Source};
pub use stop::Stop;
pub use store::{StepRecord, Store};
pub use summary::{Summary, counted};
