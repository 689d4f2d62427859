//! Finds what the rules ask to hear of. An alert is committed together with the cursor and the marks that led to it,
//! so a daemon that is killed neither misses one nor raises it twice.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use ostler_core::{
    Name, Result,
    alert::{AlertKind, News, Occasion},
    budget::{Breach, Limit, Scope},
    event::{BudgetBreach, Cause, Event, Numbered, Transition},
    lifecycle::State,
    pool::{PoolBudget, PoolName},
    status::RunId,
};
use ostler_ledger::{AgentId, AlertChange, Change, Period};
use ostler_meter::PoolStanding;

use super::{Active, alert, random_id};
use crate::{agent::Agent, fleet::Fleet};

const CURSOR: &str = "alert_cursor";
const LOOP: &str = "crash-loop";
/// Marks about pools are kept under this, which no agent has.
const NO_AGENT: AgentId = AgentId(0);
/// A crash loop is this many failures in one run, with no calm spell this long between them.
const LOOP_FAILURES: u32 = 3;
const CALM_SECONDS: i64 = 300;
const PAGE: usize = 500;
/// The least time between two looks.
const REST: Duration = Duration::from_millis(100);

pub struct Lookout {
    fleet: Arc<Fleet>,
    /// How far events have been read.
    cursor: u64,
    /// The mark of the ledger's activity at the last look. With none, every agent is looked at.
    mark: Option<u64>,
}

/// One rule, and the changes that a look has made so far.
struct Notebook<'a> {
    name: &'a Name,
    active: &'a mut Active,
    changes: &'a mut Vec<Change>,
}

impl Lookout {
    pub fn new(fleet: Arc<Fleet>) -> Result<Self> {
        let cursor = fleet.shared.ledger.lookup().setting(CURSOR)?.unwrap_or(0);
        Ok(Self { fleet, cursor, mark: None })
    }

    pub async fn run(mut self) {
        let shared = self.fleet.shared.clone();
        let (mut commits, mut stirs) = (shared.ledger.progress(), shared.ledger.activity.marks());
        loop {
            commits.mark_unchanged();
            stirs.mark_unchanged();
            // What could not be read is read at the next commit.
            let _ = self.look();
            let has_rules = !shared.alerts.rules.lock().is_empty();
            if has_rules {
                tokio::time::sleep(REST).await;
            }
            tokio::select! {
                () = shared.alerts.changed.notified() => self.mark = None,
                Ok(()) = commits.changed(), if has_rules => {}
                Ok(()) = stirs.changed(), if has_rules => {}
            }
        }
    }

    /// It never waits, so the rules stay as they are meanwhile. Moving the cursor is a commit, which brings another look.
    fn look(&mut self) -> Result<()> {
        let fleet = self.fleet.clone();
        let (ledger, mut rules) = (&fleet.shared.ledger, fleet.shared.alerts.rules.lock());
        let Some(since) = rules.values().map(|active| active.stored.since).min() else { return Ok(()) };
        let events = ledger.lookup().happenings(self.cursor.max(since), PAGE)?;
        let (batch, mut changes) = (random_id()?, Vec::new());
        for (agent, Numbered { record, cursor }) in &events {
            for (name, active) in rules.iter_mut().filter(|(_, active)| active.stored.since < *cursor) {
                let mut notebook = Notebook { name, active, changes: &mut changes };
                match record {
                    Event::BudgetBreach(breach) => notebook.breach(breach),
                    Event::Transition(it) if it.new_state == State::Failed => {
                        let run = fleet.get(&it.instance).map(|agent| agent.peek().status().run);
                        notebook.failure(*agent, run.unwrap_or_default(), it);
                    }
                    _ => {}
                }
            }
            self.cursor = *cursor;
        }
        let stirred: HashSet<_> = events.iter().map(|(agent, _)| *agent).collect();
        let last_mark = self.mark.replace(*ledger.activity.marks().borrow());
        let wants_shares = rules.values().any(|active| active.stored.rule.on.iter().any(|on| on.percent().is_some()));
        let mut pools = BTreeMap::<PoolName, Vec<Agent>>::new();
        for agent in if wants_shares { fleet.all() } else { Vec::new() } {
            let id = agent.peek().id();
            agent.peek().pool().inspect(|&pool| pools.entry(pool).or_default().push(agent.clone()));
            if stirred.contains(&id) || last_mark.is_none_or(|mark| ledger.activity.mark(id) > mark) {
                let readings = self.readings(&agent, stirred.contains(&id));
                for (name, active) in rules.iter_mut() {
                    let mut notebook = Notebook { name, active, changes: &mut changes };
                    readings.iter().for_each(|reading| notebook.share(id, agent.name(), reading));
                }
            }
        }
        for agents in pools.values() {
            let Some(pool) = agents[0].peek().standing().pool else { continue };
            for (name, active) in rules.iter_mut() {
                if agents.iter().any(|agent| active.stored.rule.covers(agent.name())) {
                    Notebook { name, active, changes: &mut changes }.pool_share(&pool);
                }
            }
        }
        for (number, change) in changes.iter_mut().enumerate() {
            if let Change::Alert(name, AlertChange::Queue(alert)) = change {
                alert.id = format!("{batch}-{number}");
                rules[name].courier.queued.notify_one();
            }
        }
        changes.extend(events.last().map(|_| Change::Setting(CURSOR, self.cursor.into())));
        if !changes.is_empty() {
            ledger.push(changes);
        }
        Ok(())
    }

    /// A run that has only just ended still counts, since it may have passed a share between two looks.
    fn readings(&self, agent: &Agent, stirred: bool) -> Vec<Reading> {
        let agent = agent.peek();
        let (mut standing, status) = (agent.standing(), agent.status());
        if stirred && !status.run_is_open() {
            let run = self.fleet.shared.ledger.lookup().totals(agent.id(), None, Period::Run(status.run));
            standing.spent.run = run.unwrap_or_default();
        }
        let reading = |&limit: &Limit| Reading {
            budget: Breach { limit, observed: limit.observed(&standing.spent), needed: None, pool: None },
            period: match limit.scope {
                Scope::PerRun => Period::Run(status.run),
                Scope::Daily => Period::Day(standing.day.date),
                Scope::Monthly | Scope::Cumulative => Period::All,
            },
        };
        standing.terms.budget.limits.iter().map(reading).collect()
    }
}

/// What is spent against one limit.
struct Reading {
    budget: Breach,
    period: Period,
}

impl Notebook<'_> {
    fn wants(&self, occasion: Occasion, agent: &Name) -> bool {
        self.active.stored.rule.on.contains(&occasion) && self.active.stored.rule.covers(agent)
    }

    /// Returns whether the value is new. A subject begins with an empty one.
    fn mark(&mut self, agent: AgentId, subject: &str, value: &str) -> bool {
        let known = self.active.marks.entry((agent, subject.into())).or_default();
        let is_new = known != value;
        if is_new {
            value.clone_into(known);
            self.changes.push(Change::Alert(self.name.clone(), AlertChange::Mark(agent, subject.into(), value.into())));
        }
        is_new
    }

    fn raise(&mut self, agent: &Name, at: Timestamp, news: News) {
        let news = News { text: format!("Ostler: '{agent}' {}", news.text), instance: Some(agent.clone()), ..news };
        self.queue(at, news);
    }

    fn queue(&mut self, at: Timestamp, news: News) {
        self.changes.push(Change::Alert(
            self.name.clone(),
            AlertChange::Queue(alert(String::new(), self.name, at, news).into()),
        ));
    }

    fn breach(&mut self, BudgetBreach { instance, run_id, excess, action, at, .. }: &BudgetBreach) {
        if self.wants(Occasion::Breach, instance) {
            let text = format!("is at a limit: {}; the action is {action}", excess.breach);
            let (run_id, budget, action) = (Some(run_id.clone()), Some(excess.breach), Some(*action));
            self.raise(
                instance,
                *at,
                News { kind: AlertKind::Breach, text, run_id, budget, action, ..News::default() },
            );
        }
    }

    /// A loop is told of once, however long it goes on. A new run, or a calm spell, ends it.
    fn failure(&mut self, agent: AgentId, run: RunId, Transition { instance, cause, at, .. }: &Transition) {
        if !self.wants(Occasion::CrashLoop, instance) || matches!(cause, Cause::RestartRequested { .. }) {
            return;
        }
        let known = self.active.marks.get(&(agent, LOOP.into())).and_then(|mark| serde_json::from_str(mark).ok());
        let (last_run, last, before): (RunId, i64, u32) = known.unwrap_or_default();
        let failures = if last_run == run && at.as_second() - last <= CALM_SECONDS { before + 1 } else { 1 };
        self.mark(agent, LOOP, &serde_json::json!([run, at.as_second(), failures]).to_string());
        if failures == LOOP_FAILURES {
            let text = format!(
                "is in a crash loop, with {failures} failures in a row: {}",
                cause.detail().unwrap_or_default()
            );
            self.raise(
                instance,
                *at,
                News { kind: AlertKind::CrashLoop, text, run_id: Some(run.to_string()), ..News::default() },
            );
        }
    }

    fn share(&mut self, id: AgentId, agent: &Name, &Reading { budget, period }: &Reading) {
        if self.active.stored.rule.covers(agent)
            && let Some(news) = self.new_share(id, budget, &period.to_string())
        {
            self.raise(agent, Timestamp::now(), news);
        }
    }

    /// It is told once, and not for each of the pool's agents.
    fn pool_share(&mut self, pool: &PoolStanding) {
        let Some((PoolBudget { limit, spent, .. }, period)) = pool.budget.zip(pool.period) else { return };
        let budget = Breach { limit, observed: spent, needed: None, pool: Some(pool.name) };
        if let Some(news) = self.new_share(NO_AGENT, budget, &period.to_string()) {
            self.queue(
                Timestamp::now(),
                News { text: format!("Ostler: the pool '{}' {}", pool.name, news.text), ..news },
            );
        }
    }

    /// Once for each share, limit and period. A leap past several shares tells of the highest.
    fn new_share(&mut self, id: AgentId, budget: Breach, period: &str) -> Option<News> {
        let Breach { limit, observed, pool, .. } = budget;
        let percent = self.active.stored.rule.share_reached(observed, limit.value)?;
        self.mark(id, &limit.subject(pool), &format!("{percent}% of {} in {period}", limit.value)).then(|| {
            let (key, of) = match pool {
                Some(_) => ("its limit".into(), limit.describe()),
                None => (limit.key(), limit.show(limit.value)),
            };
            let text = format!("has reached {percent}% of {key} ({} spent of {of})", limit.show(observed));
            News { kind: AlertKind::Share, text, budget: Some(budget), percent: Some(percent), ..News::default() }
        })
    }
}
