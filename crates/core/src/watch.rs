//! The fleet at a glance: what the web page and `top` show, and the order that they show it in.

use std::{cmp::Reverse, fmt, time::Duration};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::{
    Name,
    budget::{Dimension, Limit, Scope},
    documents::{Instance, Version},
    lifecycle::State,
    pace::Rate,
    pool::{PoolBudget, PoolName},
    text::grouped,
    words,
};

/// A limit is near from this share of it, or this long before it is reached.
const NEAR_PERCENT: u8 = 80;
const NEAR_SECONDS: u64 = 600;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct FleetUpdate {
    pub schema_version: Version<1>,
    /// `agents` is the whole fleet, and replaces what came before.
    pub whole: bool,
    /// Those that are new or have changed, in the order of [`Glance::rank`].
    pub agents: Vec<Glance>,
    pub removed: Vec<Name>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Glance {
    pub instance: Instance,
    /// Over the last five minutes; zero while the agent is paused, stopped or failed.
    pub rate: Rate,
    /// Every limit, its pool's too, the nearest first.
    pub limits: Vec<Gauge>,
    pub attention: Option<Attention>,
}

/// One limit, and how near it is.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Gauge {
    #[serde(flatten)]
    pub limit: Limit,
    pub key: String,
    /// The pool whose limit it is. The figures are then those of all its agents.
    pub pool: Option<PoolName>,
    /// In the limit's unit, and never more than the limit.
    pub used: u64,
    /// Rounded down; 100 once it is exhausted.
    pub percent: u8,
    pub exhausted: bool,
    /// At the recent rate. Absent if that never reaches it, or not before its period ends, and for a shared pool.
    pub seconds_left: Option<u64>,
    /// As in `40% of $5.00/day`.
    pub summary: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Attention {
    pub concern: Concern,
    /// 0 is the most urgent.
    pub rank: u8,
    pub reason: String,
}

words! {
    /// The most urgent first.
    pub enum Concern {
        Failed = "failed",
        AtLimit = "at-limit",
        Restarting = "restarting",
        NearLimit = "near-limit",
        Warning = "warning",
    }
}

/// What one process tree uses.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Load {
    /// The pid that it hangs from.
    pub root: i32,
    /// So far. On Linux it includes children that have ended.
    pub cpu: Duration,
    /// Resident bytes. A page that processes share counts for each.
    pub memory: u64,
}

/// How fast an agent's limits are being approached.
#[derive(Clone, Copy, Debug, Default)]
pub struct Trend {
    pub own: Rate,
    /// Of all this machine's agents in its pool.
    pub pool: Rate,
    pub seconds_to_midnight: u64,
}

impl Gauge {
    /// An agent's limits and its pool's: one that is used up first, then the one reached soonest, then the fullest.
    pub fn all(agent: &Instance, trend: Trend) -> Vec<Self> {
        let own = agent.budget.iter().flat_map(|budget| {
            budget.limits().into_iter().rev().map(move |(limit, left)| {
                let exhausted = budget.exhausted.iter().any(|breach| breach.limit == limit);
                let lasts = (limit.scope == Scope::Daily).then_some(trend.seconds_to_midnight);
                let is_open = limit.scope != Scope::PerRun || agent.run_id.is_some();
                Self::new(limit, left, exhausted, is_open).heading(trend.own, lasts)
            })
        });
        let pool = agent.pool.zip(agent.pool_budget).map(|(name, budget)| Self::of_pool(name, budget, trend.pool));
        let mut gauges: Vec<_> = own.chain(pool).collect();
        gauges.sort_by_key(|it| (!it.exhausted, it.seconds_left.unwrap_or(u64::MAX), Reverse(it.percent)));
        gauges
    }

    pub fn of_pool(name: PoolName, budget: PoolBudget, rate: Rate) -> Self {
        let PoolBudget { shared, limit, spent, exhausted, renews_at } = budget;
        let lasts = renews_at.map(|at| at.duration_since(Timestamp::now()).as_secs().max(0).cast_unsigned());
        // How fast other nodes spend is not known here.
        let rate = if shared { Rate::default() } else { rate };
        let gauge = Self::new(limit, limit.value.saturating_sub(spent), exhausted.is_some(), true).heading(rate, lasts);
        Self {
            pool: Some(name),
            key: "budget.pool".into(),
            summary: format!("pool {name}: {}", gauge.summary),
            ..gauge
        }
    }

    fn new(limit: Limit, left: u64, exhausted: bool, is_open: bool) -> Self {
        let spare = (u128::from(left) * 100).div_ceil(limit.value.max(1).into());
        let percent = if exhausted { 100 } else { 100 - spare.min(100) as u8 };
        let value = match limit.dimension {
            Dimension::Tokens => grouped(limit.value),
            Dimension::Dollars => limit.show(limit.value),
        };
        let period = match limit.scope {
            Scope::PerRun => "/run",
            Scope::Daily => "/day",
            Scope::Monthly => "/month",
            Scope::Cumulative => "",
        };
        let summary = match (exhausted, is_open) {
            (true, _) => format!("{value}{period} used up"),
            (false, true) => format!("{percent}% of {value}{period}"),
            (false, false) => format!("{value}{period}"),
        };
        let (key, used) = (limit.key(), limit.value - left);
        Self { limit, key, pool: None, used, percent, exhausted, seconds_left: None, summary }
    }

    /// Adds when `rate` reaches the limit, if that is within the seconds that its period `lasts`.
    fn heading(self, rate: Rate, lasts: Option<u64>) -> Self {
        let hourly = match self.limit.dimension {
            Dimension::Tokens => rate.tokens_per_hour,
            Dimension::Dollars => rate.dollars_per_hour.0,
        };
        let seconds = (self.limit.value - self.used).saturating_mul(3600).checked_div(hourly);
        Self { seconds_left: seconds.filter(|&it| !self.exhausted && lasts.is_none_or(|lasts| it < lasts)), ..self }
    }

    pub fn is_near(&self) -> bool {
        self.percent >= NEAR_PERCENT || self.seconds_left.is_some_and(|left| left <= NEAR_SECONDS)
    }
}

impl Glance {
    pub fn of(instance: Instance, trend: Trend) -> Self {
        let (rate, limits) = (trend.own, Gauge::all(&instance, trend));
        let attention =
            concern(&instance, &limits).map(|(concern, reason)| Attention { concern, rank: concern as u8, reason });
        Self { instance, rate, limits, attention }
    }

    /// Those that need attention first, then those with a run open, then by name.
    pub fn rank(&self) -> (u8, bool, Name) {
        let urgency = self.attention.as_ref().map_or(u8::MAX, |attention| attention.rank);
        (urgency, self.instance.run_id.is_none(), self.instance.name.clone())
    }
}

fn concern(agent: &Instance, limits: &[Gauge]) -> Option<(Concern, String)> {
    let cause = || agent.failed_cause.clone().unwrap_or_else(|| "it ended".into());
    let breach = agent.budget.as_ref().and_then(|budget| budget.exhausted.first().copied());
    let breach = breach.or_else(|| agent.pool_budget?.exhausted);
    if agent.state == State::Failed && agent.restart_at.is_none() {
        Some((Concern::Failed, cause()))
    } else if let Some(breach) = breach {
        Some((Concern::AtLimit, breach.to_string()))
    } else if agent.restart_at.is_some() {
        Some((Concern::Restarting, format!("{}; restart {} is due", cause(), agent.restart_count)))
    } else if agent.state == State::Starting && agent.restart_count > 0 {
        Some((Concern::Restarting, format!("restart {} is under way", agent.restart_count)))
    } else if let Some(near) = limits.iter().find(|gauge| gauge.is_near()) {
        let when = near.seconds_left.map(|left| format!(", and reaches it in about {}", Roughly(left)));
        let used = match near.pool {
            Some(pool) => format!("the pool '{pool}' has used {}% of its limit", near.percent),
            None => format!("it has used {}% of {}", near.percent, near.key),
        };
        Some((Concern::NearLimit, used + &when.unwrap_or_default()))
    } else {
        agent.warnings.first().map(|warning| (Concern::Warning, warning.clone()))
    }
}

/// Seconds, as in `45s`, `12m`, `3h 20m` or `4d`.
pub struct Roughly(pub u64);

impl fmt::Display for Roughly {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            seconds @ ..60 => write!(f, "{seconds}s"),
            seconds @ 60..3600 => write!(f, "{}m", seconds / 60),
            seconds @ 3600..172_800 => write!(f, "{}h {}m", seconds / 3600, seconds / 60 % 60),
            seconds => write!(f, "{}d", grouped(seconds / 86_400)),
        }
    }
}
