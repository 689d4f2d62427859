//! How long the records of single calls, usage lines and policy decisions are kept.

use std::{fmt, num::NonZeroU16, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{documents::Version, text::excerpt};

/// Days, or with none for good.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Keep(pub Option<NonZeroU16>);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Retention {
    pub schema_version: Version<1>,
    pub days: Keep,
    /// The newest cursor whose record has been dropped for its age, or 0.
    pub dropped_through: u64,
    /// The parts of Ostler that keep records back until they have read them.
    pub held_by: Vec<String>,
}

impl FromStr for Keep {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let plain = text.trim().to_ascii_lowercase();
        let days = ["days", "day", "d"].iter().find_map(|unit| plain.strip_suffix(unit)).unwrap_or(&plain);
        match days.trim().parse() {
            Ok(days) => Ok(Self(Some(days))),
            Err(_) if plain == "forever" => Ok(Self(None)),
            Err(_) => Err(format!("'{}' is not a number of days from 1 to 65535, or forever", excerpt(text))),
        }
    }
}

impl fmt::Display for Keep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.map(NonZeroU16::get) {
            None => f.write_str("forever"),
            Some(1) => f.write_str("for 1 day"),
            Some(days) => write!(f, "for {days} days"),
        }
    }
}
