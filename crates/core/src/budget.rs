//! Limits, and the one check that every usage line and call goes through.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{money::Micros, pool::PoolName, text::grouped, usage::Totals, words};

words! {
    pub enum Scope {
        PerRun = "per-run",
        Daily = "daily",
        Monthly = "monthly",
        Cumulative = "cumulative",
    }
}

words! {
    pub enum Dimension {
        Tokens = "tokens",
        Dollars = "dollars",
    }
}

words! {
    #[derive(Default)]
    pub enum Action {
        #[default]
        Pause = "pause",
        Stop = "stop",
        Block = "block",
        Warn = "warn",
    }
}

/// Tokens and nano-dollars: what a call may cost, or what calls in flight have reserved.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Amount {
    pub tokens: u64,
    pub nanos: u64,
}

impl From<&Totals> for Amount {
    fn from(totals: &Totals) -> Self {
        Self { tokens: totals.tokens(), nanos: totals.nanos }
    }
}

impl Amount {
    pub const LEAST: Self = Self { tokens: 1, nanos: 1 };

    pub fn of(self, dimension: Dimension) -> u64 {
        match dimension {
            Dimension::Tokens => self.tokens,
            Dimension::Dollars => self.nanos,
        }
    }

    pub fn plus(self, other: Self) -> Self {
        Self { tokens: self.tokens.saturating_add(other.tokens), nanos: self.nanos.saturating_add(other.nanos) }
    }

    pub fn minus(self, other: Self) -> Self {
        Self { tokens: self.tokens.saturating_sub(other.tokens), nanos: self.nanos.saturating_sub(other.nanos) }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Spent {
    pub run: Totals,
    pub day: Totals,
    /// Only a pool's account has this from before the daemon started.
    pub month: Totals,
    pub cumulative: Totals,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Limit {
    pub scope: Scope,
    pub dimension: Dimension,
    /// Tokens or micro-dollars.
    #[serde(rename = "limit")]
    pub value: u64,
}

impl Limit {
    pub fn key(&self) -> String {
        format!("budget.{}.{}", self.dimension, self.scope.as_str().replace('-', "_"))
    }

    /// The limit as messages name it: by its key, or by its pool.
    pub fn subject(&self, pool: Option<PoolName>) -> String {
        pool.map_or_else(|| self.key(), |pool| format!("the pool '{pool}'"))
    }

    /// What is spent against this limit, in the limit's own unit.
    pub fn observed(&self, spent: &Spent) -> u64 {
        match self.dimension {
            Dimension::Tokens => self.totals(spent).tokens(),
            Dimension::Dollars => Micros::from_nanos(self.totals(spent).nanos).0,
        }
    }

    pub fn measure(&self, amount: Amount) -> u64 {
        match self.dimension {
            Dimension::Tokens => amount.tokens,
            Dimension::Dollars => amount.nanos.div_ceil(1000),
        }
    }

    pub fn show(&self, amount: u64) -> String {
        match self.dimension {
            Dimension::Tokens => format!("{} tokens", grouped(amount)),
            Dimension::Dollars => Micros(amount).to_string(),
        }
    }

    fn totals<'a>(&self, spent: &'a Spent) -> &'a Totals {
        match self.scope {
            Scope::PerRun => &spent.run,
            Scope::Daily => &spent.day,
            Scope::Monthly => &spent.month,
            Scope::Cumulative => &spent.cumulative,
        }
    }

    fn has_room(&self, spent: &Spent, more: Amount) -> bool {
        let totals = self.totals(spent);
        match self.dimension {
            Dimension::Tokens => totals.tokens().saturating_add(more.tokens) <= self.value,
            Dimension::Dollars => totals.nanos.saturating_add(more.nanos) <= Micros(self.value).nanos(),
        }
    }
}

/// A limit that is used up. It stands until the limit changes or its period ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Breach {
    #[serde(flatten)]
    pub limit: Limit,
    pub observed: u64,
    /// The least that the refused call had to have room for, if a refusal used the limit up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub needed: Option<u64>,
    /// The pool whose limit it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pool: Option<PoolName>,
}

impl Breach {
    /// The same breach, with what has been spent by now.
    pub fn as_of(self, spent: &Spent) -> Self {
        Self { observed: self.limit.observed(spent), ..self }
    }
}

impl fmt::Display for Breach {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { limit, observed, needed, pool } = *self;
        let whole = pool.map_or_else(|| limit.show(limit.value), |_| limit.describe());
        let (subject, spent) = (limit.subject(pool), format!("{} spent of {whole}", limit.show(observed)));
        match needed.map(|needed| limit.show(needed)) {
            Some(needed) => write!(f, "{subject} has no room for the next call ({spent}; it needs {needed})")?,
            None => write!(f, "{subject} is used up ({spent})")?,
        }
        pool.iter().try_for_each(|pool| write!(f, "; {} raises it", pool.setter(limit.dimension)))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Budget {
    /// Tokens before dollars, and shorter periods first.
    pub limits: Vec<Limit>,
    pub action: Action,
}

impl Budget {
    /// Whether reaching a limit ends the spending.
    pub fn is_hard(&self) -> bool {
        self.action != Action::Warn && !self.limits.is_empty()
    }

    /// A limit that cannot be held without a price.
    pub fn needs_price(&self) -> Option<Limit> {
        self.limits.iter().copied().find(|limit| limit.dimension == Dimension::Dollars)
    }

    pub fn reached<'a>(&'a self, spent: &'a Spent) -> impl Iterator<Item = Limit> + 'a {
        self.limits.iter().copied().filter(|limit| limit.observed(spent) >= limit.value)
    }

    /// The first limit that spending `more` would overrun.
    pub fn overrun_by(&self, spent: &Spent, more: Amount) -> Option<Limit> {
        self.limits.iter().copied().find(|limit| !limit.has_room(spent, more))
    }
}
