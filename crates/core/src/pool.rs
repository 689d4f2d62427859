//! Pools: one limit over many agents, on one machine or on all the nodes of a cluster.

use std::{fmt, str::FromStr};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::{DeserializeFromStr, SerializeDisplay, skip_serializing_none};

use crate::{
    Error, ErrorKind, Name, Result,
    budget::{Breach, Dimension, Limit, Scope},
    documents::Version,
    text::excerpt,
};

pub const DATABASE_URL: &str = "OSTLER_DATABASE_URL";
pub const NODE: &str = "OSTLER_NODE";
pub const LONGEST_NAME: usize = 32;

/// A short [`Name`], held inline so that a breach can be copied.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, SerializeDisplay, DeserializeFromStr, JsonSchema,
)]
#[schemars(with = "String")]
pub struct PoolName([u8; LONGEST_NAME]);

impl PoolName {
    pub fn as_str(&self) -> &str {
        str::from_utf8(&self.0).expect("names are ASCII").trim_end_matches('\0')
    }

    pub fn unknown(self) -> Error {
        let error = ErrorKind::NotFound.error(format!("there is no pool named '{self}'"));
        error.hint("`ostler pool list` shows the pools, and `ostler pool create` makes one")
    }

    pub fn taken(self) -> Error {
        let error = ErrorKind::Usage.error(format!("a pool named '{self}' exists already"));
        error.hint(format!("`ostler pool set {self}` changes its limit"))
    }

    /// The command that changes the pool's limit.
    pub fn setter(self, dimension: Dimension) -> String {
        format!("`ostler pool set {self} --{dimension} AMOUNT`")
    }
}

impl FromStr for PoolName {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (name, mut bytes) = (text.trim().parse::<Name>()?, [0; LONGEST_NAME]);
        let too_long = || format!("'{}' is too long for a pool's name, which has up to {LONGEST_NAME}", excerpt(text));
        bytes.get_mut(..name.len()).ok_or_else(|| ErrorKind::Usage.error(too_long()))?.copy_from_slice(name.as_bytes());
        Ok(Self(bytes))
    }
}

impl fmt::Display for PoolName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// What a command's environment says about the cluster.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Database {
    pub url: String,
    /// This node's name, if one is given.
    pub node: Option<String>,
}

impl Database {
    pub fn of(variable: impl Fn(&str) -> Option<String>) -> Option<Self> {
        let set = |name| variable(name).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty());
        Some(Self { url: set(DATABASE_URL)?, node: set(NODE) })
    }
}

/// The URL may hold a password.
impl fmt::Debug for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Database").field("node", &self.node).finish_non_exhaustive()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PoolChange {
    Create {
        limit: Limit,
        time_zone: Option<String>,
    },
    /// A pool keeps its unit and its period, so those given must be its own.
    Set {
        dimension: Dimension,
        value: u64,
        scope: Option<Scope>,
    },
    /// Frees the leases of a node that has gone silent.
    Reclaim {
        node: String,
    },
}

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Pools {
    pub schema_version: Version<1>,
    /// This node's name. There is none without a database.
    pub node: Option<String>,
    pub pools: Vec<Pool>,
    pub nodes: Vec<Node>,
}

/// Amounts are tokens or micro-dollars, in the present period.
#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Pool {
    pub name: PoolName,
    pub shared: bool,
    #[serde(flatten)]
    pub limit: Limit,
    pub spent: u64,
    /// The limit less the spend. What nodes have leased is a part of it.
    pub remaining: u64,
    /// It has refused a call of this node's, or nothing remains.
    pub exhausted: bool,
    #[schemars(with = "Option<String>")]
    pub renews_at: Option<Timestamp>,
    pub leases: Vec<Lease>,
    /// Its agents on this node.
    pub agents: Vec<Name>,
}

/// A pool as one of its agents sees it. A shared one is as this node last heard of it.
#[skip_serializing_none]
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PoolBudget {
    pub shared: bool,
    #[serde(flatten)]
    pub limit: Limit,
    /// By all its agents, in the present period.
    pub spent: u64,
    pub exhausted: Option<Breach>,
    #[schemars(with = "Option<String>")]
    pub renews_at: Option<Timestamp>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Lease {
    pub node: String,
    pub held: u64,
    #[schemars(with = "String")]
    pub seen_at: Timestamp,
    /// Its node has stopped renewing it.
    pub silent: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Node {
    pub name: String,
    /// An idle node does not call the database, so this may be long ago.
    #[schemars(with = "String")]
    pub seen_at: Timestamp,
}

impl Limit {
    /// As in `$5.00 a day`.
    pub fn describe(&self) -> String {
        let period = match self.scope {
            Scope::PerRun => "a run",
            Scope::Daily => "a day",
            Scope::Monthly => "a month",
            Scope::Cumulative => "in total",
        };
        format!("{} {period}", self.show(self.value))
    }

    /// Refuses a change of unit or period, which would leave the spend so far without meaning.
    pub fn check_kind(&self, pool: PoolName, dimension: Dimension, scope: Option<Scope>) -> Result<()> {
        if dimension == self.dimension && scope.is_none_or(|scope| scope == self.scope) {
            return Ok(());
        }
        let message = format!("the pool '{pool}' holds {}, and keeps that unit and period", self.describe());
        Err(ErrorKind::Usage
            .error(message)
            .hint(format!("run {}, or create another pool", pool.setter(self.dimension))))
    }
}
