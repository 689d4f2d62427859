//! `adapter.toml`: how to launch a long-running program.

mod kinds;
mod node;
mod parse;
mod probes;
pub mod template;

use std::collections::BTreeMap;

pub use kinds::{KINDS, built_in, engine, foreground};
pub use node::Node;
use serde::{Deserialize, Serialize};

use crate::{Name, config::Config, words};

pub const CONTRACT_VERSION: &str = "1.1.0";

/// It is stored at registration, so a change to these types needs a ledger migration.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    pub contract_version: String,
    pub kind: Name,
    /// How to install the program, shown when it is missing.
    pub install: Option<String>,
    /// Only built-in kinds may have none.
    pub start: Option<Command>,
    pub stop: Option<Command>,
    /// The pause and resume commands.
    pub cooperative: Option<(Command, Command)>,
    pub pause: Capability,
    pub interaction: Capability,
    pub channel: Channel,
    pub metering: MeteringSource,
    pub delivery: Delivery,
    pub readiness: Option<Check>,
    pub liveness: Option<Check>,
    pub clean_codes: Vec<i32>,
    pub restart_codes: Vec<i32>,
    pub drain: Option<Drain>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Command {
    pub exec: String,
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
}

/// How config reaches the program. Unlike the rest, it is read from the file again at each start.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Delivery {
    pub mappings: BTreeMap<String, Mapping>,
    pub defaults: Config,
    /// Keys that must be set, each with what to tell a user who has not.
    pub required: BTreeMap<String, String>,
    pub env_templates: BTreeMap<String, String>,
    pub file_templates: BTreeMap<String, String>,
    /// Inherited variables that the program must not see. One `*` in a name matches any text.
    pub hidden_env: Vec<String>,
}

impl Delivery {
    pub fn delivers(&self, key: &str) -> bool {
        let mut templates = self.env_templates.values().chain(self.file_templates.values());
        self.mappings.contains_key(key) || templates.any(|text| template::keys(text).any(|used| used == key))
    }

    pub fn hides(&self, variable: &str) -> bool {
        self.hidden_env.iter().any(|pattern| match pattern.split_once('*') {
            Some((start, end)) => variable.strip_prefix(start).is_some_and(|rest| rest.ends_with(end)),
            None => variable == pattern,
        })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mapping {
    Env(String),
    Flag(String),
    File { path: String, key: String },
}

words! {
    #[derive(Default)]
    pub enum Support {
        Guaranteed = "guaranteed",
        BestEffort = "best-effort",
        #[default]
        Unsupported = "unsupported",
    }
}

words! {
    pub enum Os {
        Linux = "linux",
        MacOs = "macos",
        Windows = "windows",
        Other = "other",
    }
}

impl Os {
    pub fn here() -> Self {
        std::env::consts::OS.parse().unwrap_or(Self::Other)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Capability(pub BTreeMap<Os, Support>);

impl Capability {
    /// The level on the OS that this program was built for.
    pub fn here(&self) -> Support {
        self.0.get(&Os::here()).copied().unwrap_or_default()
    }
}

words! {
    #[derive(Default)]
    pub enum Channel {
        #[default]
        Stdio = "stdio",
        Http = "http",
        Acp = "acp",
    }
}

words! {
    pub enum MeteringSource {
        SelfReported = "self-reported",
        Observed = "engine-observed",
    }
}

/// A probe, and how long it may go on failing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Check {
    pub probe: Probe,
    pub window_ms: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Probe {
    HttpGet { url: String, status: u16 },
    FileFresh { path: String, max_age_ms: u64 },
    LogContains { line: String },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Drain {
    pub timeout_ms: u64,
    pub idle_file: Option<String>,
}
