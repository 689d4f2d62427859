use std::{fmt, sync::Arc};

use jiff::civil::Date;
use ostler_core::{
    Name,
    documents::Outcome,
    event::{Audit, Event},
    pool::PoolName,
    status::{Registration, RunId, Status},
    usage::{Tokens, Totals},
};
use serde::{Deserialize, Serialize};

use crate::{AlertChange, GuestChange, NodeChange, Shelf};

/// Never used for a second agent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct AgentId(pub i64);

pub enum Change {
    Register {
        agent: AgentId,
        name: Name,
        registration: Box<Registration>,
    },
    Status(AgentId, Box<Status>),
    /// The encrypted secrets of an open run.
    Seal(AgentId, Option<Vec<u8>>),
    /// Hides the agent. Its config and history come back if the name is registered again.
    Remove(AgentId),
    Delete(AgentId),
    Line(LineRecord),
    /// Recording the same call again changes nothing.
    Call(CallRecord),
    Event(AgentId, Box<Event>),
    Audit(AgentId, Box<Audit>),
    /// To the agent's guest with this key.
    Guest(AgentId, Arc<str>, GuestChange),
    /// Stores bytes under a name.
    Record(Shelf, String, Vec<u8>),
    /// Drops all of the agent's records.
    Forget(AgentId),
    Node(NodeChange),
    Setting(&'static str, serde_json::Value),
    /// To the alert rule with this name.
    Alert(Name, AlertChange),
    /// Keeps the records after this cursor, however old, until the same holder moves it on or gives `None`.
    Hold(&'static str, Option<u64>),
    /// Drops records that are past their retention period: now, and then with a commit at most once an hour.
    /// Calls that an earlier daemon left open go in first, since their records are what keeps them from counting twice.
    Expire,
}

pub struct LineRecord {
    pub agent: AgentId,
    pub caller: Option<Name>,
    pub pool: Option<PoolName>,
    pub run: RunId,
    pub spawn: i64,
    pub sequence: u64,
    pub at: i64,
    pub day: Date,
    pub model: Arc<str>,
    pub tokens: Tokens,
    pub nanos: Option<u64>,
    pub reused: bool,
}

/// The reservations file holds these too, so a change needs a new version of that format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CallRecord {
    pub agent: AgentId,
    pub run: RunId,
    /// With `slot`, what tells one call from another.
    pub at: i64,
    pub slot: u32,
    pub day: Date,
    pub model: String,
    pub path: String,
    pub tokens: Tokens,
    pub nanos: Option<u64>,
    pub latency_ms: u64,
    pub outcome: Outcome,
    pub status: Option<u16>,
    pub estimated: bool,
    pub lowered_cap: Option<u64>,
    /// The reservations file has it after the rest, and its first version lacks it.
    #[serde(skip)]
    pub caller: Option<Name>,
    /// The same goes for this.
    #[serde(skip)]
    pub pool: Option<PoolName>,
}

impl CallRecord {
    pub fn totals(&self) -> Totals {
        Totals {
            estimates: self.estimated.into(),
            unmetered: (self.outcome == Outcome::Unmetered).into(),
            ..Totals::of(&self.tokens, self.nanos)
        }
    }
}

#[derive(Clone, Copy)]
pub enum Period {
    All,
    Day(Date),
    Run(RunId),
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::All => f.write_str("all"),
            Self::Day(day) => write!(f, "day:{day}"),
            Self::Run(run) => write!(f, "run:{}", run.0),
        }
    }
}
