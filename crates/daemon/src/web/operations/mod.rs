//! What the HTTP API offers. Each operation only turns its input into a request of the control socket's.

mod agents;
mod fleet;
mod records;
mod turns;

use ostler_core::api::{DaemonStatus, Request};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    answers::Document,
    call::{Call, Result},
    guard::Access,
    metrics,
    openapi::{Table, openapi},
};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Nothing {}

#[rustfmt::skip]
pub fn all() -> Table {
    let mut api = Table::default();
    api.add("listAgents", "GET /api/v1/agents", "The fleet", fleet::list);
    api.add("getFleet", "GET /api/v1/fleet", "The fleet with rates and concerns, the most urgent first", fleet::glance);
    api.add("streamFleet", "GET /api/v1/fleet/stream", "The same, and then what changes", fleet::stream);
    api.add("getReport", "GET /api/v1/report", "Spend over a range of days", fleet::report);
    api.add("listPools", "GET /api/v1/pools", "The pools, and the nodes if there is a database", fleet::pools);
    api.add("registerAgent", "POST /api/v1/agents", "Register an agent", agents::register);
    api.add("showAgent", "GET /api/v1/agents/{name}", "One agent", agents::show);
    api.add("removeAgent", "DELETE /api/v1/agents/{name}", "Remove an agent", agents::remove);
    api.add("startAgent", "POST /api/v1/agents/{name}/start", "Start an agent", agents::start);
    api.add("stopAgent", "POST /api/v1/agents/{name}/stop", "Stop an agent", agents::stop);
    api.add("restartAgent", "POST /api/v1/agents/{name}/restart", "Stop an agent and start a new run", agents::restart);
    api.add("pauseAgent", "POST /api/v1/agents/{name}/pause", "Pause an agent", agents::pause);
    api.add("resumeAgent", "POST /api/v1/agents/{name}/resume", "Resume an agent", agents::resume);
    api.add("drainAgent", "POST /api/v1/agents/{name}/drain", "Let an agent finish its work, and stop it", agents::drain);
    api.add("sendToAgent", "POST /api/v1/agents/{name}/send", "Write a line to an agent's input", agents::send);
    api.add("getConfig", "GET /api/v1/agents/{name}/config", "An agent's config, with secrets masked", agents::config);
    api.add("setConfig", "PUT /api/v1/agents/{name}/config/{key}", "Set a config key, such as a limit", agents::set);
    api.add("unsetConfig", "DELETE /api/v1/agents/{name}/config/{key}", "Unset a config key", agents::unset);
    api.add("listCallers", "GET /api/v1/agents/{name}/callers", "An agent's peers, with their limits and spend, and its policy", agents::callers);
    api.add("ask", "POST /api/v1/agents/{name}/ask", "Take a turn, and wait for the whole reply", turns::ask);
    api.add("streamTurn", "POST /api/v1/agents/{name}/turns", "Take a turn; the Location header names it", turns::stream);
    api.add("reactToTurn", "POST /api/v1/turns/{id}", "Cancel a streamed turn, or answer its question", turns::react);
    api.add("getLogs", "GET /api/v1/agents/{name}/logs", "The end of an agent's log", records::logs);
    api.add("streamLogs", "GET /api/v1/agents/{name}/logs/stream", "An agent's log, live", records::stream_logs);
    api.add("streamHistory", "GET /api/v1/agents/{name}/events/stream", "An agent's newest events other than usage, live", records::stream_history);
    api.add("listEvents", "GET /api/v1/events", "Events after a cursor", records::events);
    api.add("streamEvents", "GET /api/v1/events/stream", "Events after a cursor, live", records::stream_events);
    api.add("listCalls", "GET /api/v1/calls", "The newest model calls, oldest first", records::calls);
    api.add("getStatus", "GET /api/v1/status", "The daemon, and what this token may do", status);
    api.add("getOpenApi", "GET /api/v1/openapi.json", "This document", document);
    api.add("getMetrics", "GET /metrics", "Metrics for Prometheus", metrics::scrape);
    api
}

#[derive(Serialize, JsonSchema)]
struct Status {
    #[serde(flatten)]
    daemon: DaemonStatus,
    access: Access,
}

async fn status(call: Call, _: Nothing) -> Result<Document<Status>> {
    Ok(Status { daemon: call.reply(Request::Status).await?, access: call.access }.into())
}

async fn document(_: Call, _: Nothing) -> Result<Document<Value>> {
    Ok(openapi().into())
}
