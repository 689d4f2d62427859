//! `/metrics`, made from the fleet document at each scrape.

use std::fmt;

use axum::{
    http::header,
    response::{IntoResponse, Response},
};
use ostler_core::{
    Context,
    api::Request,
    budget::Dimension,
    documents::{Fleet, Instance},
    lifecycle::State,
};
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric, prometheus_text},
    metrics::{
        MetricType::{self, Counter, Gauge},
        counter::ConstCounter,
        gauge::ConstGauge,
    },
    registry::Registry,
};
use schemars::SchemaGenerator;
use serde_json::{Value, json};

use super::{
    answers::Answer,
    call::{Call, Result},
    operations::Nothing,
};

/// Labels beside the agent's name, and the value.
type Sample = (Vec<(&'static str, &'static str)>, f64);
type Metric = (&'static str, MetricType, &'static str, fn(&Instance) -> Vec<Sample>);

const METRICS: &[Metric] = &[
    ("agent_state", Gauge, "1 for the state that the agent is in, and 0 for the others", |agent| {
        let sample = |&state| (vec![("state", state)], f64::from(state == agent.state.as_str()));
        State::WORDS.iter().map(sample).collect()
    }),
    ("agent_restarts", Gauge, "Automatic restarts in a row", |agent| plain(Some(agent.restart_count.into()))),
    ("agent_warnings", Gauge, "How many warnings the agent has", |agent| plain(Some(agent.warnings.len() as f64))),
    ("tokens", Counter, "Tokens used; input includes cache reads", |Instance { usage, .. }| {
        let counts = [("input", usage.cumulative_input_tokens), ("output", usage.cumulative_output_tokens)];
        counts.map(|(direction, count)| (vec![("direction", direction)], count as f64)).into()
    }),
    ("cached_tokens", Counter, "Input read from a cache", |it| plain(Some(it.usage.cumulative_cached_tokens as f64))),
    ("unpriced_tokens", Counter, "Tokens that are in no dollar figure", |agent| {
        plain(Some(agent.usage.unpriced_tokens.unwrap_or(0) as f64))
    }),
    ("spend_dollars", Counter, "Estimated spend", |agent| {
        plain(Some(natural(Dimension::Dollars, agent.usage.cumulative_dollars.unwrap_or_default().0)))
    }),
    ("budget_limit", Gauge, "A limit, in tokens or dollars", |agent| limits(agent, |limit, _, _| limit)),
    ("budget_remaining", Gauge, "What is left of a limit", |agent| limits(agent, |_, remaining, _| remaining)),
    ("budget_exhausted", Gauge, "1 while a limit is used up", |agent| limits(agent, |_, _, exhausted| exhausted)),
];

fn plain(value: Option<f64>) -> Vec<Sample> {
    value.map(|value| (Vec::new(), value)).into_iter().collect()
}

fn natural(dimension: Dimension, amount: u64) -> f64 {
    amount as f64 / if dimension == Dimension::Dollars { 1e6 } else { 1.0 }
}

fn limits(agent: &Instance, pick: fn(f64, f64, f64) -> f64) -> Vec<Sample> {
    let Some(budget) = &agent.budget else { return Vec::new() };
    let samples = budget.limits().into_iter().map(|(limit, remaining)| {
        let exhausted = budget.exhausted.iter().any(|breach| breach.limit == limit);
        let value = pick(natural(limit.dimension, limit.value), natural(limit.dimension, remaining), exhausted.into());
        (vec![("scope", limit.scope.as_str()), ("unit", limit.dimension.as_str())], value)
    });
    samples.collect()
}

#[derive(Debug)]
struct Snapshot(Fleet);

impl Collector for Snapshot {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let agents = &self.0.instances;
        ConstGauge::new(agents.len()).encode(encoder.encode_descriptor(
            "agents",
            "Registered agents",
            None,
            Gauge,
        )?)?;
        for &(name, kind, help, samples) in METRICS {
            let mut family = encoder.encode_descriptor(name, help, None, kind)?;
            for agent in agents {
                for (labels, value) in samples(agent) {
                    let labels = ([("agent", &*agent.name)], labels);
                    match kind {
                        Counter => ConstCounter::new(value).encode(family.encode_family(&labels)?)?,
                        _ => ConstGauge::new(value).encode(family.encode_family(&labels)?)?,
                    }
                }
            }
        }
        Ok(())
    }
}

pub struct Exposition(String);

pub async fn scrape(call: Call, _: Nothing) -> Result<Exposition> {
    let (mut registry, mut text) = (Registry::with_prefix("ostler"), String::new());
    registry.register_collector(Box::new(Snapshot(call.reply(Request::List).await?)));
    prometheus_text::encode(&mut text, &registry).cannot("write the metrics")?;
    Ok(Exposition(text))
}

impl IntoResponse for Exposition {
    fn into_response(self) -> Response {
        ([(header::CONTENT_TYPE, prometheus_text::CONTENT_TYPE)], self.0).into_response()
    }
}

impl Answer for Exposition {
    fn describe(_: &mut SchemaGenerator) -> Value {
        json!({"description": "Prometheus's text format", "content": {"text/plain": {"schema": {"type": "string"}}}})
    }
}
