//! The one way to take a turn: for the owner, for a remote caller and for a rollout.

use std::{path::PathBuf, sync::Arc, time::Duration};

use ostler_core::{
    Error, ErrorKind, Result,
    api::Env,
    lifecycle::State,
    status::{Origin, Visit},
    turn::{Ask, Outcome},
};
use ostler_meter::Setbacks;
use ostler_process::files;
use ostler_turn::Turn;
use tokio::time::Instant;

use super::{Agent, Supervisor, hosting::Seat};

/// How long a finished turn waits for calls still in flight, so that its cost includes them.
pub const SIDE_CALLS: Duration = Duration::from_secs(2);
pub const CAPPED: &str = "a reply reached the output cap that the rest of the budget could buy";

pub async fn sleep_until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => tokio::time::sleep_until(deadline).await,
        None => std::future::pending().await,
    }
}

/// Whether the meter refused a call for a reason other than a used-up limit.
/// An agent that got an answer from its model can do without a probe or a report that was refused.
pub fn was_refused(before: Setbacks, after: Setbacks, reached_model: bool) -> bool {
    after.unpriced > before.unpriced || (after.unmeterable > before.unmeterable && !reached_model)
}

impl Supervisor {
    pub(super) fn check_can_take_turn(&self) -> Result<()> {
        self.check_budget("ask").map_err(Error::at_a_limit)?;
        match self.status.state {
            State::Running => Ok(()),
            State::Paused => Err(self.wrong_state("ask").hint(format!("run `ostler agent resume {}`", self.name))),
            _ => Err(self.wrong_state("ask")),
        }
    }

    fn check_takes(&self, ask: &Ask) -> Result<()> {
        ask.check()?;
        let unsupported = |why: &str| ErrorKind::Unsupported.error(format!("'{}' {why}", self.name));
        match (self.is_engine(), self.speaks_acp()) {
            (false, false) => Err(unsupported("does not take turns: it does not speak ACP, and is no engine")
                .hint("`ostler agent send` writes to its standard input")),
            (false, true) if ask.engine.is_some() => Err(unsupported("has no engines to choose from")),
            _ => Ok(()),
        }
    }
}

impl Agent {
    /// The owner's turn. The agent is started with `env` if it is not running.
    pub async fn take_turn(&self, turn: Turn, env: Arc<Env>) -> Result<Outcome> {
        self.peek().check_takes(&turn.ask)?;
        if !self.peek().is_engine() {
            return self.acp_turn(turn, env).await;
        }
        if turn.ask.rejoin.is_some() {
            return Err(Error::failed("the daemon was restarted, which ended the turn").hint("ask again"));
        }
        let notes = self.start_for_turn(env).await?;
        ostler_turn::note(&turn.updates, notes).await;
        let seat = self.lock().seat(None)?;
        self.engine_turn(turn, &seat).await
    }

    /// A turn on a fresh copy of this agent, which `payer` runs and pays for.
    pub async fn take_rollout(&self, turn: Turn, payer: &Self, workspace: PathBuf, env: Arc<Env>) -> Result<Outcome> {
        self.peek().check_takes(&turn.ask)?;
        if payer.peek().registration.origin != Origin::Foreground || turn.ask.rejoin.is_some() {
            return Err(Error::failed("the rollout's training run is not open, or the daemon was restarted"));
        }
        if self.peek().account.is_held() && !payer.peek().account.is_held() {
            let error = ErrorKind::Usage
                .error(format!("'{}' has a budget, but training is billed to its own run", self.name()));
            return Err(error.hint("set trainer.budget.usd or trainer.budget.tokens"));
        }
        if let Some(pool) = self.peek().pool().filter(|&pool| payer.peek().pool() != Some(pool)) {
            let error =
                ErrorKind::Usage.error(format!("'{}' is in the pool '{pool}', and the run is not", self.name()));
            return Err(error.hint("the same command resumes the run in that pool"));
        }
        payer.peek().check_can_take_turn()?;
        let key = format!("rollout-{}", self.peek().shared.new_id());
        let seat = Seat { inherited: env, ..payer.lock().seat(Some((key.into(), Visit::Rollout(workspace))))? };
        seat.account.set_terms(self.peek().terms_with(Vec::new()));
        let outcome = self.visitors_turn(turn, payer, &seat).await;
        payer.send_away(&seat.key).await;
        let _ = tokio::task::spawn_blocking(move || files::remove(&seat.stall.0)).await;
        outcome
    }

    /// A turn in a seat that `host` gave to a caller or a rollout.
    pub(super) async fn visitors_turn(&self, turn: Turn, host: &Self, seat: &Seat) -> Result<Outcome> {
        if self.peek().is_engine() {
            self.engine_turn(turn, seat).await
        } else {
            self.guest_turn(turn, host, seat).await
        }
    }

    pub(super) async fn start_for_turn(&self, env: Arc<Env>) -> Result<Vec<String>> {
        let is_ending = |this: &Supervisor| this.live.is_some() && this.status.spawn.stop.is_some();
        self.wait_until(|this| (!is_ending(this)).then_some(())).await;
        let mut notes = Vec::new();
        if self.peek().status.restart_at.is_some() {
            // A restart keeps its run, and with it the run's budget.
            self.lock().restart();
        } else if !self.peek().status.state.is_live() {
            notes = self.lock().start(env).map_err(Error::at_a_limit)?;
        }
        self.started().await?;
        self.peek().check_can_take_turn().map(|()| notes)
    }
}
