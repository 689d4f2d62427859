//! What a pool means for one of its agents.

use ostler_core::{
    Error, Result,
    budget::{Action, Dimension},
    config::Config,
    event::Cause,
    lifecycle::State,
    manifest::MeteringSource,
    pool::PoolName,
    status::Pauser,
    usage::Tokens,
};
use ostler_meter::{Account, PoolStanding, Standing, Terms};

use super::Supervisor;
use crate::shared::Shared;

const KEY: &str = "budget.pool";

/// Puts an agent's own account under the pool that its config names, or under none.
pub fn join(shared: &Shared, account: &Account, config: &Config) -> Result<()> {
    account.set_above(config.parsed(KEY).map(|name| shared.pools.account(name)).transpose()?);
    Ok(())
}

impl Supervisor {
    pub fn pool(&self) -> Option<PoolName> {
        self.config.parsed(KEY)
    }

    pub(super) fn change_pool(&self) {
        if self.pool() != self.account.pool() {
            // Outside the pool that its config names it would spend unchecked. A new daemon joins it, or does not start.
            join(&self.shared, &self.account, &self.config).expect("the ledger can be read");
        }
    }

    /// Refuses to set the agent going in a pool that is unknown, used up or out of reach.
    pub(super) fn check_pool(&self, verb: &str) -> Result<()> {
        let standing = self.account.standing();
        if let Some(breach) = standing.above.filter(|breach| breach.pool.is_some()) {
            return Err(self.over_budget(verb, &breach));
        }
        // A guest's host has been through this.
        let held = self.can_hold(standing.pool.filter(|_| self.guest.is_none()), &standing.terms, self.wants_meter());
        held.inspect_err(|_| self.account.ask_for_room())
            .map_err(|error| Error { message: format!("cannot {verb} '{}': {}", self.name, error.message), ..error })
    }

    /// Refuses config under which a running agent's pool could not be held. For any other agent it gives a note.
    pub(super) fn check_pool_config(&self, key: &str, config: &Config, terms: &Terms) -> Result<Option<String>> {
        let Some(name) = config.parsed(KEY).filter(|_| key == KEY || key == "model" || key.starts_with("cost.")) else {
            return Ok(None);
        };
        let pool = self.shared.pools.account(name)?.standing().pool;
        match self.can_hold(pool, terms, self.metering() == MeteringSource::Observed) {
            Err(error) if !self.status.run_is_open() => Ok(Some(format!("it cannot start yet: {error}"))),
            held => held.map(|()| None),
        }
    }

    fn can_hold(&self, pool: Option<PoolStanding>, terms: &Terms, proxied: bool) -> Result<()> {
        let Some(PoolStanding { name, budget, hindrance, is_short, .. }) = pool else { return Ok(()) };
        if let Some(error) = hindrance.filter(|_| !is_short) {
            return Err(error);
        }
        let needs_price = budget.is_some_and(|budget| budget.limit.dimension == Dimension::Dollars);
        if needs_price && !proxied && terms.price_line(Tokens::default(), "").is_none() {
            return Err(self.unpriced(&format!("the pool '{name}'")));
        }
        Ok(())
    }

    /// Records the pool's breach, and holds or frees the agent where only its pool is in question.
    pub(super) fn heed_pool(&mut self, standing: &Standing) {
        if self.guest.is_some() {
            // It is frozen and thawed with its host.
            return;
        }
        // A new daemon that has not heard from the database leaves things as they are.
        let is_known = standing.knows_its_pool();
        if is_known {
            self.record_pool_breach(standing);
        }
        if standing.barred_by().is_some() {
            return;
        }
        let waits = self.status.state == State::Paused && self.status.spawn.paused_by == Some(Pauser::Pool);
        let spawn = &self.status.spawn;
        let spends = self.live.is_some() && spawn.started_at.is_some() && spawn.stop.is_none() && !spawn.frozen;
        // An agent that only prints usage lines has no calls to refuse.
        let pool = standing.pool.as_ref().filter(|_| self.metering() == MeteringSource::SelfReported);
        let unpriced = || self.can_hold(pool.cloned(), &standing.terms, false).err();
        match pool.and_then(|pool| pool.hindrance.clone()).or_else(unpriced) {
            // Other nodes will soon hand back what they can spare, which is no reason to end an agent.
            Some(why) if spends && (self.can_freeze() || pool.is_some_and(|pool| !pool.is_short)) => {
                self.account.ask_for_room();
                self.halt(Cause::PoolUnavailable { detail: why.to_string() }, false, Pauser::Pool);
            }
            Some(_) if waits || spends => self.account.ask_for_room(),
            None if waits && is_known => self.thaw(Cause::BudgetRenewed),
            _ => {}
        }
    }

    fn record_pool_breach(&mut self, standing: &Standing) {
        let breach = standing.above.filter(|breach| breach.pool.is_some() && self.run.is_some());
        if breach.map(|it| (it.pool, it.limit)) == self.status.pool_breach.map(|it| (it.pool, it.limit)) {
            return;
        }
        self.status.pool_breach = breach;
        let Some(breach) = breach else { return };
        // No agent may spend past a limit that it shares.
        let action = Some(standing.terms.budget.action).filter(|&own| own != Action::Warn).unwrap_or_default();
        self.announce(breach, action);
    }
}
