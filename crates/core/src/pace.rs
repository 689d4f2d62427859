//! How fast an agent is spending.

use std::collections::VecDeque;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{budget::Amount, money::Micros};

/// Seconds: how far back a rate looks, and how finely.
const WINDOW: i64 = 300;
const STEP: i64 = 10;
/// A lone call is spread over at least this long.
const SHORTEST: i64 = 30;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Rate {
    pub tokens_per_hour: u64,
    pub dollars_per_hour: Micros,
}

impl Rate {
    pub fn add(&mut self, other: Self) {
        self.tokens_per_hour = self.tokens_per_hour.saturating_add(other.tokens_per_hour);
        self.dollars_per_hour.0 = self.dollars_per_hour.0.saturating_add(other.dollars_per_hour.0);
    }
}

/// Recent spending: when each step began, in seconds since the epoch, and what it holds.
#[derive(Debug, Default)]
pub struct Pace(VecDeque<(i64, Amount)>);

impl Pace {
    pub fn add(&mut self, second: i64, amount: Amount) {
        match self.0.back_mut() {
            _ if amount == Amount::default() => {}
            Some((began, sum)) if (*began - WINDOW..*began + STEP).contains(&second) => *sum = sum.plus(amount),
            _ => {
                self.0.retain(|(began, _)| (second - WINDOW..second).contains(began));
                self.0.push_back((second, amount));
            }
        }
    }

    /// The mean since the first spending of the last five minutes.
    pub fn rate(&self, now: i64) -> Rate {
        let recent = || self.0.iter().filter(|(began, _)| (now - WINDOW..=now).contains(began));
        let seconds = recent().next().map_or(0, |(began, _)| now - began).max(SHORTEST);
        let sum = recent().fold(Amount::default(), |sum, (_, amount)| sum.plus(*amount));
        let hourly = |count: u64| count.saturating_mul(3600) / seconds.cast_unsigned();
        Rate { tokens_per_hour: hourly(sum.tokens), dollars_per_hour: Micros::from_nanos(hourly(sum.nanos)) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_steady_rate_is_found_and_then_fades() {
        let mut pace = Pace::default();
        (0..1000).for_each(|second| pace.add(second, Amount { tokens: 10, nanos: 1_000_000 }));
        assert_eq!(pace.rate(1000), Rate { tokens_per_hour: 36_000, dollars_per_hour: Micros(3_600_000) });
        assert_eq!(pace.rate(1150).tokens_per_hour, 18_000);
        assert_eq!(pace.rate(1300), Rate::default());
        assert!(pace.0.len() <= 31);
    }
}
