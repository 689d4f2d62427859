//! Agents as they are shown, with the totals and remainders that are worked out for them.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{EstimateLabel, Version};
use crate::{
    Name,
    budget::{Action, Breach, Budget, Dimension, Scope, Spent},
    lifecycle::{RestartPolicy, State},
    manifest::MeteringSource,
    money::Micros,
    status::LineFlaws,
    words,
};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Fleet {
    pub schema_version: Version<2>,
    pub totals: FleetTotals,
    pub instances: Vec<Instance>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct FleetTotals {
    pub total_input_tokens: u64,
    pub total_output_tokens: u64,
    pub total_dollars: Option<Micros>,
    pub dollars_partial: bool,
    pub unpriced_count: usize,
    pub estimate_label: Option<EstimateLabel>,
    pub total_cached_tokens: u64,
}

impl Fleet {
    pub fn of(instances: Vec<Instance>) -> Self {
        let usages = || instances.iter().map(|instance| &instance.usage);
        let sum = |count: fn(&Usage) -> u64| usages().map(count).fold(0, u64::saturating_add);
        let dollars = usages().filter_map(|usage| Some(usage.cumulative_dollars?.0)).reduce(u64::saturating_add);
        let unpriced = dollars.map_or(0, |_| usages().filter(|usage| usage.unpriced_tokens.is_some()).count());
        let totals = FleetTotals {
            total_input_tokens: sum(|usage| usage.cumulative_input_tokens),
            total_output_tokens: sum(|usage| usage.cumulative_output_tokens),
            total_dollars: dollars.map(Micros),
            dollars_partial: unpriced > 0,
            unpriced_count: unpriced,
            estimate_label: dollars.map(|_| EstimateLabel::Estimated),
            total_cached_tokens: sum(|usage| usage.cumulative_cached_tokens),
        };
        Self { schema_version: Version, totals, instances }
    }
}

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Instance {
    pub name: Name,
    pub kind: Name,
    pub state: State,
    pub restart_count: u32,
    pub restart_policy: RestartPolicy,
    pub failed_cause: Option<String>,
    #[serialize_always]
    pub budget: Option<BudgetView>,
    pub pool: Option<crate::pool::PoolName>,
    /// Absent while the pool's limit is not known.
    pub pool_budget: Option<crate::pool::PoolBudget>,
    pub usage: Usage,
    pub metering_source: MeteringSource,
    pub acp_context_usage: Option<ContextUsage>,
    pub usage_gap: Option<UsageGap>,
    pub supervision: Option<Supervision>,
    pub agent_home: PathBuf,
    pub pid: Option<i32>,
    pub run_id: Option<String>,
    pub restart_at: Option<String>,
    /// The address of its door, while that is open.
    pub url: Option<String>,
    pub flawed_usage_lines: Option<LineFlaws>,
    /// Things that need the user's attention, in words.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

words! {
    pub enum Supervision {
        Detached = "detached",
        /// Tied to an `ostler run` command.
        Session = "session",
    }
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct BudgetView {
    pub per_run_limit: Option<u64>,
    pub per_run_remaining: Option<u64>,
    pub cumulative_limit: Option<u64>,
    pub cumulative_remaining: Option<u64>,
    pub per_run_cost_cap: Option<u64>,
    pub per_run_dollars_remaining: Option<u64>,
    pub cumulative_cost_cap: Option<u64>,
    pub cumulative_dollars_remaining: Option<u64>,
    pub estimate_label: Option<EstimateLabel>,
    pub breach_action: Action,
    pub daily_limit: Option<u64>,
    pub daily_remaining: Option<u64>,
    pub daily_cost_cap: Option<u64>,
    pub daily_dollars_remaining: Option<u64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub exhausted: Vec<Breach>,
}

impl BudgetView {
    pub fn of(budget: &Budget, spent: &Spent, exhausted: Vec<Breach>) -> Option<Self> {
        let estimate_label = budget.needs_price().map(|_| EstimateLabel::Estimated);
        let mut view = Self { breach_action: budget.action, estimate_label, exhausted, ..Self::default() };
        for limit in &budget.limits {
            let (value, remaining) = view.fields(limit.scope, limit.dimension);
            (*value, *remaining) = (Some(limit.value), Some(limit.value.saturating_sub(limit.observed(spent))));
        }
        (!budget.limits.is_empty()).then_some(view)
    }

    fn fields(&mut self, scope: Scope, dimension: Dimension) -> (&mut Option<u64>, &mut Option<u64>) {
        use {Dimension::*, Scope::*};
        match (scope, dimension) {
            (PerRun, Tokens) => (&mut self.per_run_limit, &mut self.per_run_remaining),
            (Daily, Tokens) => (&mut self.daily_limit, &mut self.daily_remaining),
            (Monthly | Cumulative, Tokens) => (&mut self.cumulative_limit, &mut self.cumulative_remaining),
            (PerRun, Dollars) => (&mut self.per_run_cost_cap, &mut self.per_run_dollars_remaining),
            (Daily, Dollars) => (&mut self.daily_cost_cap, &mut self.daily_dollars_remaining),
            (Monthly | Cumulative, Dollars) => (&mut self.cumulative_cost_cap, &mut self.cumulative_dollars_remaining),
        }
    }

    /// Each limit that is set, with what remains of it.
    pub fn limits(&self) -> Vec<(crate::budget::Limit, u64)> {
        let mut view = self.clone();
        let limits = crate::config::LIMITS.into_iter().filter_map(|(scope, dimension)| {
            let (value, remaining) = view.fields(scope, dimension);
            Some((crate::budget::Limit { scope, dimension, value: (*value)? }, (*remaining)?))
        });
        limits.collect()
    }
}

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Usage {
    pub cumulative_input_tokens: u64,
    pub cumulative_output_tokens: u64,
    pub current_run_input_tokens: u64,
    pub current_run_output_tokens: u64,
    pub cumulative_dollars: Option<Micros>,
    pub current_run_dollars: Option<Micros>,
    pub estimate_label: Option<EstimateLabel>,
    pub cumulative_cached_tokens: u64,
    pub current_run_cached_tokens: u64,
    /// Tokens that had no price, and so are in no dollar figure.
    pub unpriced_tokens: Option<u64>,
    pub estimated_calls: Option<u64>,
    pub unmetered_calls: Option<u64>,
}

impl Usage {
    pub fn of(Spent { run, cumulative, .. }: &Spent, has_rates: bool) -> Self {
        let priced = has_rates || cumulative.unpriced < cumulative.tokens();
        let any = |count: u64| (count > 0).then_some(count);
        Self {
            cumulative_input_tokens: cumulative.input,
            cumulative_output_tokens: cumulative.output,
            current_run_input_tokens: run.input,
            current_run_output_tokens: run.output,
            cumulative_dollars: priced.then(|| Micros::from_nanos(cumulative.nanos)),
            current_run_dollars: priced.then(|| Micros::from_nanos(run.nanos)),
            estimate_label: priced.then_some(EstimateLabel::Estimated),
            cumulative_cached_tokens: cumulative.cached,
            current_run_cached_tokens: run.cached,
            unpriced_tokens: any(cumulative.unpriced),
            estimated_calls: any(cumulative.estimates),
            unmetered_calls: any(cumulative.unmetered),
        }
    }
}

/// An ACP agent's own report of its context window. It is never billed.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ContextUsage {
    pub used: Option<u64>,
    pub size: Option<u64>,
    pub cost: Option<ContextCost>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ContextCost {
    pub amount: String,
    pub currency: String,
}

/// Why an ACP agent's ledger is empty.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct UsageGap {
    pub observed: String,
    pub sentinel: String,
    pub context_usage_reported: bool,
    pub notice: String,
}
