//! The one meter. Usage lines and proxied calls are checked against the same [`Account`] and go into the same ledger.

mod account;
mod admission;
mod day;
mod pricing;
mod proxy;
mod slots;

pub use account::{Account, Standing, Terms};
pub use day::Day;
pub use pricing::warm_up;
pub use proxy::{Gate, Lane, Meter, Setbacks, Target, Upstream, upstream::probe};
