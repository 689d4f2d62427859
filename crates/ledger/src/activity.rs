//! Which agents have changed, and how fast they spend. It is noted as changes are queued, ahead of the disk.
//!
//! Nothing is kept for a follower but its own mark, so one that stalls costs nothing.

use std::collections::HashMap;

use ostler_core::{
    budget::Amount,
    pace::{Pace, Rate},
};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::{AgentId, Change};

#[derive(Default)]
pub struct Activity {
    agents: Mutex<HashMap<AgentId, Trace>>,
    /// It grows with each push that concerns an agent.
    mark: watch::Sender<u64>,
}

#[derive(Default)]
struct Trace {
    mark: u64,
    pace: Pace,
}

impl Activity {
    pub(crate) fn note(&self, changes: &[Change]) {
        let mut agents = self.agents.lock();
        let (mark, mut any) = (*self.mark.borrow() + 1, false);
        for change in changes {
            let (agent, spent) = match change {
                Change::Line(it) => (it.agent, Some((it.at, it.tokens, it.nanos))),
                Change::Call(it) => (it.agent, Some((it.at + it.latency_ms.cast_signed() * 1000, it.tokens, it.nanos))),
                Change::Register { agent, .. } | Change::Status(agent, _) | Change::Remove(agent) => (*agent, None),
                Change::Delete(agent) => {
                    any = true;
                    agents.remove(agent);
                    continue;
                }
                _ => continue,
            };
            let trace = agents.entry(agent).or_default();
            (trace.mark, any) = (mark, true);
            if let Some((at, tokens, nanos)) = spent {
                trace.pace.add(at / 1_000_000, Amount { tokens: tokens.total(), nanos: nanos.unwrap_or(0) });
            }
        }
        if any {
            self.mark.send_replace(mark);
        }
    }

    /// Has followers look again, for a change that is no one agent's, such as a pool's.
    pub fn stir(&self) {
        self.mark.send_modify(|_| {});
    }

    pub fn marks(&self) -> watch::Receiver<u64> {
        self.mark.subscribe()
    }

    /// The mark of the agent's latest change.
    pub fn mark(&self, agent: AgentId) -> u64 {
        self.agents.lock().get(&agent).map_or(0, |trace| trace.mark)
    }

    pub fn rate(&self, agent: AgentId, now: jiff::Timestamp) -> Rate {
        self.agents.lock().get(&agent).map(|trace| trace.pace.rate(now.as_second())).unwrap_or_default()
    }
}
