//! Turns: what an asker sends and gets, and what is stored of a conversation.

use std::{collections::BTreeSet, path::PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    ErrorKind, Name, Result,
    documents::{ContextUsage, EstimateLabel},
    money::Micros,
    usage::Totals,
};

/// The session of an asker who names none.
pub const DEFAULT_SESSION: &str = "default";
pub const LARGEST_MESSAGE: usize = 16 << 20;
const LONGEST_SESSION: usize = 200;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Ask {
    pub session: String,
    pub message: String,
    /// There is a person to answer [`Update::Permission`].
    pub can_prompt: bool,
    pub timeout_secs: Option<u64>,
    /// Follows a turn that has begun, from its start, in place of sending the message.
    pub rejoin: Option<Mark>,
    /// One of the agent's engines, in place of its default.
    pub engine: Option<Name>,
    pub rollout: Option<Rollout>,
}

/// Takes the turn on a fresh copy of the agent, which is thrown away afterwards.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rollout {
    /// The open foreground run that it is billed to and limited by.
    pub payer: Name,
    pub workspace: PathBuf,
}

impl Ask {
    pub fn check(&self) -> Result<()> {
        if !(1..=LONGEST_SESSION).contains(&self.session.len()) || self.session.contains(char::is_control) {
            return Err(ErrorKind::Usage.error(format!("a session's name is 1 to {LONGEST_SESSION} bytes on one line")));
        }
        Self::check_message(&self.message)
    }

    pub fn check_message(message: &str) -> Result<()> {
        if message.trim().is_empty() || message.len() > LARGEST_MESSAGE {
            return Err(ErrorKind::Usage.error(format!("the message is empty or over {} MB", LARGEST_MESSAGE >> 20)));
        }
        Ok(())
    }
}

/// Where a turn began.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Mark {
    pub spawn: i64,
    pub offset: u64,
    pub request: u64,
    pub spent_before: Totals,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Update {
    /// The agent has the message. A rejoined turn repeats this, and every `Text` and `Activity` after it.
    Begun(Mark),
    Text(String),
    Activity(String),
    Note(String),
    /// Wants a [`Reaction::Permit`]. A later one takes its place.
    Permission {
        id: Value,
        title: String,
    },
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Reaction {
    Cancel,
    Permit { id: Value, allow: bool },
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "TurnOutcome")]
pub struct Outcome {
    /// The agent's own reason, an engine's fault, or `budget`, `policy`, `timeout` or `cancelled`.
    pub stop_reason: String,
    pub usage: TurnUsage,
    /// Why the turn did not run its course, unless the asker cancelled it.
    pub cut_short: Option<crate::Error>,
}

impl Outcome {
    /// Of a turn that was cancelled before it began.
    pub fn cancelled() -> Self {
        let usage = TurnUsage::between(&Totals::default(), &Totals::default());
        Self { stop_reason: "cancelled".into(), usage, cut_short: None }
    }
}

#[serde_with::skip_serializing_none]
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct TurnUsage {
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub cached_tokens: u64,
    pub dollars: Option<Micros>,
    pub estimate_label: Option<EstimateLabel>,
    /// False if nothing was recorded during the turn: its cost is then unknown, not zero.
    pub metered: bool,
}

impl TurnUsage {
    pub fn between(before: &Totals, after: &Totals) -> Self {
        let grown = |count: fn(&Totals) -> u64| count(after).saturating_sub(count(before));
        let metered = grown(|it| it.records) > 0;
        let dollars = (metered && grown(|it| it.unpriced) == 0).then(|| Micros::from_nanos(grown(|it| it.nanos)));
        Self {
            input_tokens: grown(|it| it.input),
            output_tokens: grown(|it| it.output),
            cached_tokens: grown(|it| it.cached),
            dollars,
            estimate_label: dollars.map(|_| EstimateLabel::Estimated),
            metered,
        }
    }
}

/// A session as the agent knows it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Session {
    pub id: String,
    pub has_history: bool,
}

/// The state of one process's conversation, as of the journal offset that it is stored with.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Conversation {
    pub hello: Option<Hello>,
    /// The names of the sessions that this process has made or loaded.
    pub open: BTreeSet<String>,
    pub last_request: u64,
    /// The request id and the agent's session id of the turn in progress.
    pub turn: Option<(u64, String)>,
    /// The journal is kept from here, where the latest turn began, for an asker who rejoins.
    pub turn_offset: u64,
    pub questions: Vec<Question>,
    /// Reply text that is not yet a whole line of the log.
    pub unlogged: String,
    /// The time of the last line logged, and how many lines bear it.
    pub logged: (i64, usize),
    pub context: Option<ContextUsage>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hello {
    pub loads_sessions: bool,
    pub auth_methods: Vec<String>,
}

/// A request from the agent that has not been answered.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Question {
    pub id: Value,
    pub is_permission: bool,
    pub title: String,
    /// The ids of the options that say yes and no.
    pub allow: Option<String>,
    pub deny: Option<String>,
}
