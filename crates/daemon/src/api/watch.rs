//! The fleet, and then what changes in it.

use std::{collections::HashMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use ostler_core::{
    Name, Result,
    documents::Version,
    lifecycle::State,
    pace::Rate,
    pool::PoolName,
    watch::{FleetUpdate, Gauge, Glance, Trend},
};
use ostler_ledger::AgentId;
use ostler_meter::Day;
use tokio::{sync::watch, time::Instant};

use super::connection::Outgoing;
use crate::{agent::Agent, fleet::Fleet};

/// The least time between two updates. A watcher also rests for ten times as long as its last update took to make.
const GAP: Duration = Duration::from_millis(40);
/// How often a rate that is fading is sent again.
const FADE: Duration = Duration::from_secs(5);

/// It works only inside [`Watcher::next`], so a subscriber that stalls costs nothing, and then gets the latest.
pub struct Watcher {
    fleet: Arc<Fleet>,
    marks: watch::Receiver<u64>,
    sent: HashMap<Name, Sent>,
    /// The day of the latest update, if there has been one.
    day: Option<Day>,
    rest_until: Instant,
}

struct Sent {
    version: (AgentId, u64, PoolVersion),
    stale_at: Option<Instant>,
}

/// Changes less often than a pool's spend does, since each change sends all its agents again.
#[derive(Clone, Default, PartialEq)]
struct PoolVersion {
    summary: Option<String>,
    hindrance: Option<String>,
    is_spending: bool,
    /// What is spent of a shared pool, where other nodes spend at no known rate. It is told in thousandths.
    shared: Option<u128>,
}

impl Watcher {
    pub fn new(fleet: Arc<Fleet>) -> Self {
        let marks = fleet.shared.ledger.activity.marks();
        Self { fleet, marks, sent: HashMap::new(), day: None, rest_until: Instant::now() }
    }

    /// The whole fleet at once the first time; after that it waits for a change. It may be cancelled.
    pub async fn next(&mut self) -> FleetUpdate {
        loop {
            if let Some(day) = self.day {
                tokio::time::sleep_until(self.rest_until).await;
                let midnight = Instant::now() + Duration::from_secs(seconds_left(day) + 1);
                let stale_at = self.sent.values().filter_map(|sent| sent.stale_at).fold(midnight, Instant::min);
                let _ = tokio::time::timeout_at(stale_at, self.marks.changed()).await;
            }
            let began = Instant::now();
            let update = self.look();
            if update.whole || !update.agents.is_empty() || !update.removed.is_empty() {
                let busy = if update.whole { Duration::ZERO } else { began.elapsed() };
                self.rest_until = began + GAP.max(busy * 10);
                return update;
            }
        }
    }

    fn look(&mut self) -> FleetUpdate {
        self.marks.mark_unchanged();
        let (activity, now, instant) = (&self.fleet.shared.ledger.activity, Timestamp::now(), Instant::now());
        let day = Day::of(now);
        let whole = self.day.replace(day).is_none_or(|last| last.date != day.date);
        let mut before = std::mem::take(&mut self.sent);
        let mut agents = Vec::new();
        let (all, mut pools) = (self.fleet.all(), HashMap::new());
        let mut pool_rates = HashMap::<PoolName, Rate>::new();
        for agent in &all {
            let pool = agent.peek().pool();
            pool.inspect(|&pool| pool_rates.entry(pool).or_default().add(self.rate(agent, now)));
        }
        for agent in all {
            let (id, pool) = (agent.peek().id(), agent.peek().pool());
            let pool_rate = pool.map(|pool| pool_rates[&pool]).unwrap_or_default();
            let pool = pools.entry(pool).or_insert_with(|| PoolVersion::of(&agent, pool_rate));
            let version = (id, activity.mark(id), pool.clone());
            let fresh = |sent: &Sent| !whole && sent.version == version && sent.stale_at.is_none_or(|at| at > instant);
            let sent = before.remove(agent.name()).filter(fresh).unwrap_or_else(|| {
                let trend =
                    Trend { own: self.rate(&agent, now), pool: pool_rate, seconds_to_midnight: seconds_left(day) };
                let glance = Glance::of(agent.peek().instance(), trend);
                let stale_at = (trend.own != Rate::default() || version.2.is_spending).then(|| instant + FADE);
                agents.push(glance);
                Sent { version, stale_at }
            });
            self.sent.insert(agent.name().clone(), sent);
        }
        agents.sort_by_cached_key(Glance::rank);
        FleetUpdate { schema_version: Version, whole, agents, removed: before.into_keys().collect() }
    }

    fn rate(&self, agent: &Agent, now: Timestamp) -> Rate {
        let agent = agent.peek();
        match agent.status().state {
            State::Paused | State::Stopped | State::Failed => Rate::default(),
            _ => self.fleet.shared.ledger.activity.rate(agent.id(), now),
        }
    }
}

impl PoolVersion {
    fn of(agent: &Agent, rate: Rate) -> Self {
        let Some(pool) = agent.peek().standing().pool else { return Self::default() };
        let shared = pool.budget.filter(|budget| budget.shared);
        Self {
            summary: pool.budget.map(|budget| Gauge::of_pool(pool.name, budget, rate).summary),
            hindrance: pool.hindrance.map(|error| error.message),
            is_spending: rate != Rate::default(),
            shared: shared.map(|it| u128::from(it.spent) * 1000 / u128::from(it.limit.value.max(1))),
        }
    }
}

fn seconds_left(day: Day) -> u64 {
    day.ends.duration_since(Timestamp::now()).as_secs().max(0).cast_unsigned()
}

pub async fn send(fleet: Arc<Fleet>, follow: bool, to: &mut Outgoing) -> Result<()> {
    let mut watcher = Watcher::new(fleet);
    loop {
        to.item(watcher.next().await).await?;
        if !follow {
            return to.reply(()).await;
        }
    }
}
