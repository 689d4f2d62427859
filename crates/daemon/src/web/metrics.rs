//! `/metrics`, made from the fleet at each scrape.

use std::{collections::BTreeMap, fmt};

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
type LimitMetric = (&'static str, &'static str, fn(&watch::Gauge) -> f64);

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
];

/// Each is told of agents' own limits, and of pools.
const LIMIT_METRICS: [LimitMetric; 3] = [
    ("limit", "A limit", |it| natural(it.limit.dimension, it.limit.value)),
    ("used", "What is used of a limit", |it| natural(it.limit.dimension, it.used)),
    ("exhausted", "1 while a limit is used up", |it| it.exhausted.into()),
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

/// `limits` come with the name of their holder, which goes under `label`.
fn encode_limits(
    encoder: &mut DescriptorEncoder,
    prefix: &str,
    label: &str,
    limits: &[(&str, &watch::Gauge)],
) -> fmt::Result {
    for (name, help, value) in LIMIT_METRICS {
        let name = format!("{prefix}_{name}");
        let mut family = encoder.encode_descriptor(&name, help, None, Gauge)?;
        for &(holder, gauge) in limits {
            let Limit { scope, dimension, .. } = gauge.limit;
            let labels = [(label, holder), ("scope", scope.as_str()), ("unit", dimension.as_str())];
            ConstGauge::new(value(gauge)).encode(family.encode_family(&labels)?)?;
        }
    }
    Ok(())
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
        let limits = || agents.iter().flat_map(|agent| agent.limits.iter().map(|it| (&*agent.instance.name, it)));
        let own: Vec<_> = limits().filter(|(_, it)| it.pool.is_none()).collect();
        let pools: BTreeMap<_, _> = limits().filter_map(|(_, it)| Some((it.pool.as_ref()?.as_str(), it))).collect();
        encode_limits(&mut encoder, "budget", "agent", &own)?;
        encode_limits(&mut encoder, "pool", "pool", &Vec::from_iter(pools))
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
