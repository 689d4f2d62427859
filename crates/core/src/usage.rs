//! Token counts.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// No single count may be larger. It is far above any real call and keeps sums from overflowing.
pub const MAX_COUNT: u64 = 1_000_000_000_000;

/// The tokens of one call or usage line. Every field but `input` and `output` is a part of one of those two.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tokens {
    /// All input, cache reads and writes included.
    pub input: u64,
    /// All output, reasoning included.
    pub output: u64,
    /// Input read from a cache.
    pub cached: u64,
    /// Input written to a cache.
    pub cache_write: u64,
    pub reasoning: u64,
}

impl Tokens {
    pub fn total(&self) -> u64 {
        self.input.saturating_add(self.output)
    }
}

/// Running sums over a period. They stop at `i64::MAX`, the most that the ledger stores.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Totals {
    pub input: u64,
    pub output: u64,
    pub cached: u64,
    pub nanos: u64,
    /// Tokens that had no price when they were recorded, and so are missing from `nanos`.
    pub unpriced: u64,
    /// Usage lines and calls that carried tokens.
    pub records: u64,
    /// How many of `records` are estimates.
    pub estimates: u64,
    /// Calls that were let through although they could not be metered.
    pub unmetered: u64,
}

impl Totals {
    /// The totals of one record; `nanos` is `None` if it has no price.
    pub fn of(tokens: &Tokens, nanos: Option<u64>) -> Self {
        Self {
            input: tokens.input,
            output: tokens.output,
            cached: tokens.cached,
            nanos: nanos.unwrap_or(0),
            unpriced: if nanos.is_some() { 0 } else { tokens.total() },
            records: u64::from(tokens.total() > 0),
            ..Self::default()
        }
    }

    pub fn tokens(&self) -> u64 {
        self.input.saturating_add(self.output)
    }

    pub fn add(&mut self, more: &Self) {
        let add = |sum: &mut u64, more: u64| *sum = sum.saturating_add(more).min(i64::MAX as u64);
        add(&mut self.input, more.input);
        add(&mut self.output, more.output);
        add(&mut self.cached, more.cached);
        add(&mut self.nanos, more.nanos);
        add(&mut self.unpriced, more.unpriced);
        add(&mut self.records, more.records);
        add(&mut self.estimates, more.estimates);
        add(&mut self.unmetered, more.unmetered);
    }
}
