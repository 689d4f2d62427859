//! The one meter. Usage lines and proxied calls are checked against the same [`Account`] and go into the same ledger.

mod account;
mod admission;
mod alarm;
mod books;
mod day;
mod lease;
mod pool;
mod pricing;
mod proxy;
mod slots;
mod terms;

pub use account::{Account, Standing};
pub use day::Day;
pub use lease::{Ask, RENEWAL, Slice};
pub use pool::{Exhaustion, Pool, PoolStanding};
pub use pricing::warm_up;
pub use proxy::{
    Gate, Lane, Meter, Setbacks, Target, Upstream,
    upstream::{explain, post::post, probe, tls_config},
};
pub use terms::Terms;
