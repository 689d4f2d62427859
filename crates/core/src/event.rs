//! The records of `ostler events`, `logs/instance.log` and `logs/breaches.log`.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Name,
    budget::{Action, Breach, Dimension},
    documents::{EstimateLabel, Version},
    lifecycle::State,
    manifest::MeteringSource,
    policy::{self, Decision},
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Event {
    Transition(Transition),
    BudgetBreach(BudgetBreach),
    UsageUpdate { schema_version: Version<1>, event: UsageUpdate },
    Audit(Audit),
}

/// A record with its place in the ledger. Cursors only grow, and are never used twice.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Numbered{T}")]
pub struct Numbered<T> {
    #[serde(flatten)]
    pub record: T,
    pub cursor: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Transition {
    pub schema_version: Version<1>,
    pub instance: Name,
    pub prior_state: State,
    pub new_state: State,
    pub cause: Cause,
    #[serde(with = "whole_seconds")]
    #[schemars(with = "String")]
    pub at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Cause {
    Command {
        command: String,
    },
    AdapterReady,
    Restarted {
        count: u32,
        waited_ms: u64,
    },
    LaunchError {
        detail: String,
    },
    ReadinessTimeout {
        probe: String,
        waited_ms: u64,
    },
    Unresponsive {
        check: String,
        failing_for_ms: u64,
        detail: String,
    },
    Crashed {
        detail: String,
    },
    CleanExit {
        code: i32,
    },
    RestartRequested {
        code: i32,
        detail: String,
    },
    PauseBestEffort {
        detail: String,
    },
    ResumeBestEffort {
        detail: String,
    },
    PauseCooperative {
        command: String,
    },
    ResumeCooperative {
        command: String,
    },
    BudgetExceeded(Excess),
    /// A daily limit's day ended, or a pool has room again.
    BudgetRenewed,
    /// Its pool is unknown, or this node has no slice of it.
    PoolUnavailable {
        detail: String,
    },
    StopGraceful,
    StopForced {
        detail: String,
    },
    DrainStopped {
        completed: bool,
        waited_ms: u64,
    },
}

impl Cause {
    pub fn command(command: &str) -> Self {
        Self::Command { command: command.into() }
    }

    /// Words for the causes that a state's name does not explain.
    pub fn detail(&self) -> Option<String> {
        match self {
            Self::LaunchError { detail }
            | Self::Crashed { detail }
            | Self::RestartRequested { detail, .. }
            | Self::PoolUnavailable { detail }
            | Self::StopForced { detail } => Some(detail.clone()),
            Self::ReadinessTimeout { probe, waited_ms } => Some(format!("not ready by {probe} after {waited_ms} ms")),
            Self::Unresponsive { check, failing_for_ms, detail } => {
                Some(format!("unresponsive: {check} failed for {failing_for_ms} ms: {detail}"))
            }
            Self::BudgetExceeded(excess) => Some(excess.breach.to_string()),
            _ => None,
        }
    }
}

/// A breach as events spell it: a dollar breach repeats its figures under dollar names.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Excess {
    #[serde(flatten)]
    pub breach: Breach,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dollar_limit: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dollar_observed: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub estimate_label: Option<EstimateLabel>,
}

impl From<Breach> for Excess {
    fn from(breach: Breach) -> Self {
        let dollars = breach.limit.dimension == Dimension::Dollars;
        Self {
            breach,
            dollar_limit: dollars.then_some(breach.limit.value),
            dollar_observed: dollars.then_some(breach.observed),
            estimate_label: dollars.then_some(EstimateLabel::Estimated),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct BudgetBreach {
    pub schema_version: Version<1>,
    pub instance: Name,
    pub run_id: String,
    #[serde(flatten)]
    pub excess: Excess,
    pub action: Action,
    pub metering_source: MeteringSource,
    #[serde(with = "whole_seconds")]
    #[schemars(with = "String")]
    pub at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct UsageUpdate {
    pub instance: Name,
    pub run_id: String,
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub cached_tokens: u64,
    pub metering_source: MeteringSource,
    pub sequence: u64,
    #[serde(with = "whole_seconds")]
    #[schemars(with = "String")]
    pub occurred_at: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// The sequence had been used before, with other counts.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub sequence_reused: bool,
    /// The peer that it was spent for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub caller: Option<Name>,
}

/// A policy decision.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Audit {
    pub schema_version: Version<1>,
    pub instance: Name,
    /// A peer's alias, `owner`, or the fingerprint of a key that is not paired.
    pub caller: String,
    /// A connection that is turned away has none.
    pub action: Option<policy::Action>,
    pub resource: Option<String>,
    #[serde(flatten)]
    pub decision: Decision,
    #[serde(with = "whole_seconds")]
    #[schemars(with = "String")]
    pub at: Timestamp,
}

/// Times in documents are UTC with no fraction.
pub mod whole_seconds {
    use jiff::Timestamp;
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(at: &Timestamp, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{at:.0}"))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Timestamp, D::Error> {
        Timestamp::deserialize(deserializer)
    }
}
