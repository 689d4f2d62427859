//! Alerts: the rules that ask for them, and the document that is delivered.

use std::{fmt, path::PathBuf, str::FromStr};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_with::{DeserializeFromStr, SerializeDisplay, skip_serializing_none};

use crate::{
    Name,
    api::Env,
    budget::{Action, Breach},
    config::values,
    documents::Version,
    event::whole_seconds,
    text::excerpt,
    words,
};

/// Each variant's comment names its reply.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AlertOrder {
    /// Whether it replaced a rule. A command is run with this environment, in this folder.
    Add { name: Name, rule: Rule, env: Env, cwd: PathBuf },
    /// [`AlertRules`]
    List,
    /// How many undelivered alerts went with it.
    Remove { name: Name },
    /// Nothing, once the receiver has taken a test alert.
    Test { name: Name },
}

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rule {
    pub on: Vec<Occasion>,
    /// Without one, every agent.
    pub agent: Option<Name>,
    #[serde(flatten)]
    pub receiver: Receiver,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Receiver {
    /// A URL or a `secret:NAME`. A URL is listed with its host alone, since the rest is often a key.
    Webhook(String),
    Command(Vec<String>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, SerializeDisplay, DeserializeFromStr)]
pub enum Occasion {
    /// This many percent of any limit.
    Share(u8),
    Breach,
    CrashLoop,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AlertRules {
    pub schema_version: Version<1>,
    pub alerts: Vec<ListedRule>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ListedRule {
    pub name: Name,
    #[serde(flatten)]
    pub rule: Rule,
    /// Alerts that the receiver has not taken yet.
    pub pending: u64,
    /// Why the latest try failed.
    pub problem: Option<String>,
}

/// What a receiver gets. The ledger stores these too.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Alert {
    pub schema_version: Version<1>,
    /// The same each time that this alert is sent.
    pub id: String,
    pub rule: Name,
    #[serde(with = "whole_seconds")]
    pub at: Timestamp,
    #[serde(flatten)]
    pub news: News,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct News {
    pub kind: AlertKind,
    pub text: String,
    pub instance: Option<Name>,
    pub run_id: Option<String>,
    pub budget: Option<Breach>,
    pub action: Option<Action>,
    pub percent: Option<u8>,
    pub restarts: Option<u32>,
}

words! {
    #[derive(Default)]
    pub enum AlertKind {
        Breach = "breach",
        Share = "share",
        CrashLoop = "crash-loop",
        #[default]
        Test = "test",
    }
}

impl Rule {
    pub fn covers(&self, agent: &Name) -> bool {
        self.agent.as_ref().is_none_or(|only| only == agent)
    }

    /// The highest of its shares that `observed` has reached.
    pub fn share_reached(&self, observed: u64, limit: u64) -> Option<u8> {
        let reached = |percent: u8| observed > 0 && u128::from(observed) * 100 >= u128::from(limit) * u128::from(percent);
        self.on.iter().filter_map(Occasion::percent).filter(|&percent| reached(percent)).max()
    }
}

impl Occasion {
    pub fn percent(&self) -> Option<u8> {
        if let Self::Share(percent) = *self { Some(percent) } else { None }
    }
}

impl FromStr for Occasion {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let plain = text.trim().to_ascii_lowercase().replace('_', "-");
        match (&*plain, plain.strip_suffix('%').and_then(|percent| percent.trim().parse().ok())) {
            ("breach", _) => Ok(Self::Breach),
            ("crash-loop", _) => Ok(Self::CrashLoop),
            (_, Some(percent @ 1..=100)) => Ok(Self::Share(percent)),
            _ => Err(format!("'{}' is not breach, crash-loop or a share from 1% to 100%", excerpt(text))),
        }
    }
}

impl fmt::Display for Occasion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Share(percent) => write!(f, "{percent}%"),
            Self::Breach => f.write_str("breach"),
            Self::CrashLoop => f.write_str("crash-loop"),
        }
    }
}

/// Unlike a provider's URL, it may have a query. The error never quotes it.
pub fn webhook_url(text: &str) -> Result<http::Uri, String> {
    let cause = |why: String| why.split(';').next().unwrap_or_default().to_owned();
    values::base_url(text.split(['?', '#']).next().unwrap_or_default()).map_err(cause)?;
    text.trim().parse().map_err(|_| "its query holds a character that must be percent-encoded".into())
}
