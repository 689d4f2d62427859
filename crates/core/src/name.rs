use std::{fmt, ops::Deref, str::FromStr, sync::Arc};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Error, ErrorKind, Result, text::excerpt};

const LONGEST: usize = 128;

/// The name of an agent, adapter kind or route. It is safe as a file name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Name(Arc<str>);

fn allowed(c: char) -> bool {
    matches!(c, 'a'..='z' | '0'..='9' | '_' | '-')
}

impl Name {
    /// The valid name nearest to `text`.
    pub fn like(text: &str) -> Self {
        let plain: String = text.to_lowercase().chars().map(|c| if allowed(c) { c } else { '-' }).take(64).collect();
        Self(Some(plain.trim_matches(['-', '_'])).filter(|name| !name.is_empty()).unwrap_or("agent").into())
    }
}

impl FromStr for Name {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if (1..=LONGEST).contains(&text.len()) && !text.starts_with(['-', '_']) && text.chars().all(allowed) {
            return Ok(Self(text.into()));
        }
        Err(ErrorKind::Usage.error(format!("'{}' is not a valid name", excerpt(text))).hint(format!(
            "use up to {LONGEST} of a-z, 0-9, - and _, starting with a letter or digit, such as '{}'",
            Self::like(text)
        )))
    }
}

impl TryFrom<String> for Name {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl Deref for Name {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self)
    }
}
