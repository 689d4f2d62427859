//! `/metrics`, made from the fleet at each scrape.

use std::fmt;

use axum::{
    http::header,
    response::{IntoResponse, Response},
};
use ostler_core::{
    Context,
    api::Request,
    budget::{Dimension, Limit},
    lifecycle::State,
    watch::{self, Concern, FleetUpdate, Glance},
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
    answers::{Answer, parse},
    call::{Call, Result},
    operations::Nothing,
};

/// Labels beside the agent's name, and the value.
type Sample = (Vec<(&'static str, &'static str)>, f64);
type Metric = (&'static str, MetricType, &'static str, fn(&Glance) -> Vec<Sample>);

const METRICS: &[Metric] = &[
    ("agent_state", Gauge, "1 for the state that the agent is in", |agent| {
        one_of("state", State::WORDS, Some(agent.instance.state.as_str()))
    }),
    ("agent_attention", Gauge, "1 for the reason that the agent needs attention", |agent| {
        one_of("concern", Concern::WORDS, agent.attention.as_ref().map(|it| it.concern.as_str()))
    }),
    ("agent_restarts", Gauge, "Automatic restarts in a row", |agent| plain(agent.instance.restart_count.into())),
    ("tokens", Counter, "Tokens used; input includes cache reads", |agent| {
        let usage = &agent.instance.usage;
        let counts = [("input", usage.cumulative_input_tokens), ("output", usage.cumulative_output_tokens)];
        counts.map(|(direction, count)| (vec![("direction", direction)], count as f64)).into()
    }),
    ("cached_tokens", Counter, "Input read from a cache", |agent| {
        plain(agent.instance.usage.cumulative_cached_tokens as f64)
    }),
    ("unpriced_tokens", Counter, "Tokens that are in no dollar figure", |agent| {
        plain(agent.instance.usage.unpriced_tokens.unwrap_or(0) as f64)
    }),
    ("spend_dollars", Counter, "Estimated spend", |agent| {
        plain(natural(Dimension::Dollars, agent.instance.usage.cumulative_dollars.unwrap_or_default().0))
    }),
    ("budget_limit", Gauge, "A limit", |agent| limits(agent, |it| natural(it.limit.dimension, it.limit.value))),
    ("budget_used", Gauge, "What is used of a limit", |agent| limits(agent, |it| natural(it.limit.dimension, it.used))),
    ("budget_exhausted", Gauge, "1 while a limit is used up", |agent| limits(agent, |it| it.exhausted.into())),
];

fn plain(value: f64) -> Vec<Sample> {
    vec![(Vec::new(), value)]
}

fn one_of(label: &'static str, words: &[&'static str], holds: Option<&str>) -> Vec<Sample> {
    words.iter().map(|&word| (vec![(label, word)], f64::from(Some(word) == holds))).collect()
}

/// Dollars, not micro-dollars.
fn natural(dimension: Dimension, amount: u64) -> f64 {
    amount as f64 / if dimension == Dimension::Dollars { 1e6 } else { 1.0 }
}

fn limits(agent: &Glance, value: fn(&watch::Gauge) -> f64) -> Vec<Sample> {
    let labels = |limit: Limit| vec![("scope", limit.scope.as_str()), ("unit", limit.dimension.as_str())];
    agent.limits.iter().map(|gauge| (labels(gauge.limit), value(gauge))).collect()
}

#[derive(Debug)]
struct Snapshot(Vec<Glance>);

impl Collector for Snapshot {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let agents = &self.0;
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
                    let labels = ([("agent", &*agent.instance.name)], labels);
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
    let fleet: FleetUpdate = parse(&call.item(Request::Watch { follow: false }).await?)?;
    registry.register_collector(Box::new(Snapshot(fleet.agents)));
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
