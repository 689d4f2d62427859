//! Money in integers. Limits, rates and JSON are in micro-dollars; the ledger adds up nano-dollars.

use std::{fmt, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    text::{excerpt, grouped},
    usage::Tokens,
};

const MILLION: u64 = 1_000_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Micros(pub u64);

impl Micros {
    pub fn from_nanos(nanos: u64) -> Self {
        Self(nanos.saturating_add(500) / 1000)
    }

    pub fn nanos(self) -> u64 {
        self.0.saturating_mul(1000)
    }
}

impl FromStr for Micros {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
        let digits = format!("{whole}{fraction:0<6}");
        if whole.len() + fraction.len() == 0 || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
            return Err(format!(
                "'{}' is not an amount of dollars; write it like 5 or 0.25, with no $, comma, sign or exponent",
                excerpt(text)
            ));
        }
        if fraction.len() > 6 {
            return Err(format!("'{}' has more than six decimals", excerpt(text)));
        }
        digits.parse::<i64>().map(|micros| Self(micros as u64)).map_err(|_| format!("'{}' is too large", excerpt(text)))
    }
}

/// Cents from $100, four decimals from a cent, and six below that, so that no amount but zero reads as `$0.00`.
impl fmt::Display for Micros {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let step = match self.0 {
            ..10_000 => 1,
            10_000..100_000_000 => 100,
            _ => 10_000,
        };
        let rounded = self.0.saturating_add(step / 2) / step * step;
        let fraction = format!("{:06}", rounded % MILLION);
        f.pad(&format!("${}.{:0<2}", grouped(rounded / MILLION), fraction.trim_end_matches('0')))
    }
}

/// Prices per million tokens, from `cost.rate.*`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rates {
    pub input: Micros,
    pub output: Micros,
    pub cached: Option<Micros>,
}

impl Rates {
    /// Each part is rounded to a micro-dollar by itself, so that totals match Hekma's.
    pub fn cost(&self, tokens: &Tokens) -> Micros {
        let part = |count: u64, rate: Micros| (u128::from(count) * u128::from(rate.0) + 500_000) / 1_000_000;
        let input = match self.cached {
            Some(rate) => part(tokens.input.saturating_sub(tokens.cached), self.input) + part(tokens.cached, rate),
            None => part(tokens.input, self.input),
        };
        Micros(u64::try_from(input + part(tokens.output, self.output)).unwrap_or(u64::MAX))
    }

    /// No split of `input` into fresh and cached costs more than this.
    pub fn worst_case(&self, input: u64, output: u64) -> Micros {
        let dearest = Self { input: self.input.max(self.cached.unwrap_or_default()), cached: None, ..*self };
        let second_rounding = u64::from(self.cached.is_some());
        Micros(dearest.cost(&Tokens { input, output, ..Tokens::default() }).0.saturating_add(second_rounding))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn dollars_parse_exactly() {
        for (text, micros) in [("5", 5_000_000), (" .5 ", 500_000), ("5.", 5_000_000), ("0.000001", 1)] {
            assert_eq!(text.parse(), Ok(Micros(micros)));
        }
        for text in ["", ".", "$5", "1,000", "-1", "+1", "1e3", "0.0000001", "1.2.3", "9223372036855"] {
            assert!(text.parse::<Micros>().is_err(), "{text}");
        }
    }

    #[test]
    fn small_amounts_keep_their_digits() {
        let shown = [0, 1, 3_000, 14_040, 5_000_000, 1_234_567_890].map(|micros| Micros(micros).to_string());
        assert_eq!(shown, ["$0.00", "$0.000001", "$0.003", "$0.014", "$5.00", "$1,234.57"]);
    }

    #[test]
    fn parts_are_rounded_one_by_one() {
        let rates = Rates { input: Micros(3_000_000), output: Micros(15_000_000), cached: Some(Micros(300_000)) };
        assert_eq!(rates.cost(&Tokens { input: 1200, output: 300, cached: 400, ..Tokens::default() }), Micros(7020));
        let halves = Rates { input: Micros(500_000), output: Micros(500_000), cached: None };
        assert_eq!(halves.cost(&Tokens { input: 1, output: 1, ..Tokens::default() }), Micros(2));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]
        #[test]
        fn worst_case_bounds_cost(fresh in 0..999u64, cached in 0..999u64, output in 0..999u64, r in [0..9_000_000u64, 0..9_000_000, 0..9_000_000]) {
            let rates = Rates { input: Micros(r[0]), output: Micros(r[1]), cached: Some(Micros(r[2])) };
            let tokens = Tokens { input: fresh + cached, output, cached, ..Tokens::default() };
            prop_assert!(rates.cost(&tokens) <= rates.worst_case(tokens.input, output));
        }
    }
}
