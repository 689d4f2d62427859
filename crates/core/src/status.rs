//! What is stored about an agent. These types are part of the ledger's format: a change needs a migration.

use std::{
    collections::BTreeMap,
    fmt,
    net::SocketAddr,
    path::{Path, PathBuf},
};

use jiff::{Timestamp, civil::Date};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Name,
    budget::Breach,
    config::Config,
    documents::MemoryKind,
    event::Cause,
    lifecycle::{State, Streak},
    manifest::Manifest,
    turn::{Conversation, Session},
};

/// What the user chose.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Registration {
    pub origin: Origin,
    pub manifest: Manifest,
    pub config: Config,
    pub memory: Option<MemoryKind>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    File(PathBuf),
    BuiltIn,
    /// A command under `ostler run`, which launches it.
    Foreground,
    /// Its engines are in its sealed store.
    Engine,
}

/// What a copy of an agent is run for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Visit {
    /// A peer's turns.
    Caller(Name),
    /// One turn of training, in this workspace.
    Rollout(PathBuf),
}

impl Visit {
    pub fn workspace(&self) -> Option<&Path> {
        match self {
            Self::Caller(_) => None,
            Self::Rollout(workspace) => Some(workspace),
        }
    }
}

/// A run is known by the time it began, in microseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RunId(pub i64);

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "run-{}000-0", self.0)
    }
}

/// What has happened. It is committed together with the usage that it has read.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    pub state: State,
    pub failed_cause: Option<String>,
    /// The latest run. It is still open while the state is live or a restart is due.
    pub run: RunId,
    pub streak: Streak,
    pub restart_at: Option<Timestamp>,
    pub spawn: Spawn,
    pub breaches: Vec<Breach>,
    /// The day that daily breaches belong to.
    pub breach_day: Option<Date>,
    /// The breach of its pool that this run has recorded.
    pub pool_breach: Option<Breach>,
    /// The breach that ended the latest run, if one did.
    pub ended_by: Option<Breach>,
    pub flaws: LineFlaws,
    /// The files in the home that the latest start wrote config to.
    pub delivered_files: Vec<String>,
    /// Session names, to the ids that the agent itself gave them.
    pub sessions: BTreeMap<String, Session>,
    /// An ACP agent's prefix on the meter. It outlasts a run, since the agent may store its base URL in its sessions.
    pub session_prefix: Option<String>,
    /// The revision of its sealed store, or 0 if it has none.
    pub store_revision: u64,
    /// Where the open run serves.
    pub door: Option<SocketAddr>,
    /// Lines that a full disk has kept out of the log. The journal that they came from will not be read again.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unwritten: Vec<TranscriptLine>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TranscriptLine {
    /// Its time in microseconds, and its number among the lines that bear that time, from 1.
    pub place: (i64, usize),
    /// Otherwise it is Ostler's word about the conversation.
    pub is_reply: bool,
    pub text: String,
}

impl Status {
    pub fn run_is_open(&self) -> bool {
        self.state.is_live() || self.restart_at.is_some()
    }
}

/// The latest process of a run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Spawn {
    /// The time it was ordered, in microseconds.
    pub id: i64,
    /// How far its protocol journal has been read.
    pub journal: u64,
    /// Its highest usage line sequence.
    pub sequence: Option<u64>,
    pub started_at: Option<Timestamp>,
    pub process: Option<ProcessId>,
    /// Its keeper, or the `ostler run` command.
    pub keeper: Option<ProcessId>,
    pub probed_ready: bool,
    /// A command stopped it before it was ready.
    pub called_off: bool,
    /// A shutdown ends it, so it is restarted whatever its policy.
    pub comes_back: bool,
    pub frozen: bool,
    pub paused_by: Option<Pauser>,
    pub stop: Option<Stop>,
    pub conversation: Conversation,
}

/// A pid with the boot and start time that tell it from a later use of the same pid.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProcessId {
    pub pid: i32,
    pub birth: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Pauser {
    User,
    /// The adapter's own pause command, which its resume command undoes.
    Command,
    DailyLimit,
    Budget,
    /// Its pool alone. It resumes when the pool has room.
    Pool,
}

/// An end that has been ordered.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stop {
    pub deadline: Timestamp,
    /// The cause to record once the process is gone, in place of how it went.
    pub cause: Option<Cause>,
}

/// Usage lines of this run that were not what they should be.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct LineFlaws {
    pub rejected: u64,
    pub last_problem: Option<String>,
    /// Lines that were counted although their sequence had been used with other counts.
    pub reused_sequences: u64,
}
