//! Acting on a budget.

use std::time::Duration;

use jiff::Timestamp;
use ostler_core::{
    Error, ErrorKind, Result,
    budget::{Action, Breach, Scope},
    documents::Version,
    event::{BudgetBreach, Cause, Event},
    lifecycle::{STOP_WINDOW, State, Trigger},
    manifest::{MeteringSource, Support},
    status::{Origin, Pauser},
    usage::Tokens,
};
use ostler_meter::{Standing, Terms};
use ostler_process::protocol::Order;

use super::{Supervisor, from_now};

/// The longest wait for a proxied agent's last replies to be delivered. It can spend nothing meanwhile.
const DELIVERY: Duration = Duration::from_secs(5);
/// Its time to read them.
const LAST_WORD: Duration = Duration::from_millis(500);
/// Timers stand still while the machine sleeps, so a long one is taken in steps.
pub(super) const CLOCK_CHECK: Duration = Duration::from_secs(600);

impl Supervisor {
    /// Brings the process in line with the account. It is safe to call at any time.
    pub(super) fn enforce(&mut self) {
        let last_day = self.status.breach_day;
        let standing = self.record_breaches();
        let new_day = last_day != Some(standing.day.date);
        if new_day && self.is_paused_for_today() && standing.breaches.is_empty() && standing.pool.is_some() {
            self.status.spawn.paused_by = Some(Pauser::Pool);
        }
        self.heed_pool(&standing);
        match standing.barred_by() {
            Some(_) if self.wait_for_renewal(&standing) => {}
            Some(breach) => self.curb(breach, &standing),
            None if new_day && self.is_paused_for_today() => self.thaw(Cause::BudgetRenewed),
            None => self.stop_waiting(&standing),
        }
        self.hold();
        let renews = |breach: &Breach| matches!(breach.limit.scope, Scope::Daily | Scope::Monthly);
        let daily = self.is_paused_for_today() || standing.breaches.iter().chain(&standing.above).any(renews);
        if daily && self.run.as_ref().is_some_and(|run| run.midnight.is_none()) {
            let midnight = self.at(standing.day.ends.min(from_now(CLOCK_CHECK)), |this| {
                if let Some(run) = &mut this.run {
                    run.midnight = None;
                }
                this.enforce();
            });
            if let Some(run) = &mut self.run {
                run.midnight = Some(midnight);
            }
        }
    }

    fn is_paused_for_today(&self) -> bool {
        self.status.state == State::Paused && self.status.spawn.paused_by == Some(Pauser::DailyLimit)
    }

    pub(super) fn record_breaches(&mut self) -> Standing {
        let standing = self.account.standing();
        let action = standing.terms.budget.action;
        for breach in self.account.take_new_breaches() {
            if self.run.is_none() {
                break;
            }
            self.announce(breach, action);
        }
        self.status.breaches.clone_from(&standing.breaches);
        self.status.breach_day = Some(standing.day.date);
        standing
    }

    pub(super) fn announce(&mut self, breach: Breach, action: Action) {
        self.note(&format!("engine: {breach}; the action is {action}"));
        self.emit(Event::BudgetBreach(BudgetBreach {
            schema_version: Version,
            instance: self.name.clone(),
            run_id: self.status.run.to_string(),
            excess: breach.into(),
            action,
            metering_source: self.metering(),
            at: Timestamp::now(),
        }));
    }

    fn curb(&mut self, breach: Breach, standing: &Standing) {
        if self.status.restart_at.is_some() {
            self.status.ended_by = Some(breach);
            return self.close_run();
        }
        let action = standing.terms.budget.action;
        let spawn = &self.status.spawn;
        let done = spawn.stop.is_some() || (spawn.frozen && action != Action::Stop);
        if self.live.is_none() || spawn.started_at.is_none() || done {
            return;
        }
        if self.metering() == MeteringSource::SelfReported {
            // There are no calls to refuse here, so `block` pauses.
            return self.act_on_breach();
        }
        if action != Action::Block && self.live.as_ref().is_some_and(|live| live.grace.is_none()) {
            let account = self.account.clone();
            let delivered = async move {
                let _ = tokio::time::timeout(DELIVERY, account.quiet()).await;
                tokio::time::sleep(LAST_WORD).await;
            };
            let grace = self.later(delivered, |this, ()| {
                if let Some(live) = &mut this.live {
                    live.grace = None;
                }
                if this.account.terms().budget.action != Action::Block {
                    this.act_on_breach();
                }
            });
            if let Some(live) = &mut self.live {
                live.grace = Some(grace);
            }
        }
    }

    fn act_on_breach(&mut self) {
        let standing = self.account.standing();
        let Some(breach) = standing.barred_by().filter(|_| self.status.spawn.stop.is_none()) else { return };
        let by = match &standing.breaches[..] {
            _ if breach.pool.is_some() => Pauser::Pool,
            own if own.iter().all(|breach| breach.limit.scope == Scope::Daily) => Pauser::DailyLimit,
            _ => Pauser::Budget,
        };
        self.halt(Cause::BudgetExceeded(breach.into()), standing.terms.budget.action == Action::Stop, by);
    }

    pub(super) fn can_freeze(&self) -> bool {
        self.registration.manifest.pause.here() != Support::Unsupported
            && self.registration.origin != Origin::Foreground
    }

    /// Freezes the agent, unless it is to be stopped or cannot be frozen.
    pub(super) fn halt(&mut self, cause: Cause, stops: bool, by: Pauser) {
        if self.status.state == State::Starting && !self.awaits_readiness() {
            self.become_ready();
        }
        if stops || !self.can_freeze() || self.status.state == State::Starting {
            let _ = self.stop(STOP_WINDOW, cause, None);
            return;
        }
        self.status.spawn.frozen = true;
        self.hold();
        if self.status.state == State::Running {
            self.mark_paused(by, cause);
        }
    }

    /// Tells the keeper whether the tree should be frozen, if that has changed.
    pub(super) fn hold(&mut self) {
        self.hold_guests();
        let guarded = self.account.is_held() && self.metering() == MeteringSource::SelfReported;
        let frozen = self.status.spawn.frozen;
        // A keeper that froze its agent while no daemon ran must not thaw it before the backlog has been counted.
        let Some(live) = self.live.as_mut().filter(|live| live.has_keeper() && (live.caught_up || frozen)) else {
            return;
        };
        if live.held.replace((frozen, guarded)) != Some((frozen, guarded)) {
            self.send(&Order::Hold { frozen, guarded });
        }
    }

    pub(super) fn check_budget(&self, verb: &str) -> Result<()> {
        self.account.standing().barred_by().map_or(Ok(()), |breach| Err(self.over_budget(verb, &breach)))
    }

    pub(super) fn over_budget(&self, verb: &str, breach: &Breach) -> Error {
        let wait = if breach.limit.scope == Scope::Daily { "wait for midnight, or " } else { "" };
        let error = ErrorKind::Conflict.error(format!("cannot {verb} '{}': {breach}", self.name));
        if breach.pool.is_some() {
            return error;
        }
        error.hint(format!("{wait}to raise the limit {}", self.set_hint(&breach.limit.key(), "AMOUNT")))
    }

    /// Refuses a dollar limit that could not be held. A proxied call is priced, or refused, when it is made.
    pub(super) fn check_price(&self, terms: &Terms, proxied: bool) -> Result<()> {
        let Some(limit) = terms.budget.needs_price() else { return Ok(()) };
        if proxied || terms.price_line(Tokens::default(), "").is_some() {
            return Ok(());
        }
        Err(self.unpriced(&limit.key()))
    }

    pub(super) fn unpriced(&self, limit: &str) -> Error {
        Error::failed(format!("{limit} cannot be held, since the usage of '{}' has no price", self.name))
            .hint("set both cost.rate.input and cost.rate.output, or set model to one with a built-in price")
    }

    pub(super) fn mark_paused(&mut self, by: Pauser, cause: Cause) {
        self.status.spawn.paused_by = Some(by);
        if let Some(live) = &mut self.live {
            live.step = None;
        }
        self.transition(Trigger::Pause, cause);
    }
}
