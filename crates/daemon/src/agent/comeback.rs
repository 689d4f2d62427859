//! Agents that were running when the machine or the service went down come back, in the same run.

use jiff::Timestamp;
use ostler_core::{
    event::Cause,
    lifecycle::State,
    status::{Origin, Pauser},
};
use ostler_meter::Standing;
use ostler_process::os;
use tokio::time::{Instant, timeout_at};

use super::{Agent, Supervisor, enforce::CLOCK_CHECK, until};

impl Supervisor {
    /// Marks the process's end as none of its own doing. One that was told to stop or keep still stays down.
    fn expect_back(&mut self) {
        let is_wanted = match self.status.state {
            State::Starting | State::Running => true,
            // Any other pause ends by itself.
            State::Paused => {
                !matches!(self.status.spawn.paused_by, Some(Pauser::User | Pauser::Command | Pauser::Budget))
            }
            _ => false,
        };
        // An engine has no process between turns, and so never goes down.
        let has_keeper = !matches!(self.registration.origin, Origin::Foreground | Origin::Engine);
        self.status.spawn.comes_back |= is_wanted && has_keeper;
    }

    /// Ends the turns and guests. The next daemon opens the door again.
    fn close_for_now(&mut self) {
        let door = self.status.door;
        self.close_hosting();
        (self.status.door, self.hosting.draining) = (door, true);
    }

    pub fn outlive_reboot(&mut self) {
        if !self.keeper().is_some_and(|keeper| os::is_alive(&keeper)) {
            self.expect_back();
        }
    }

    /// Orders the restart of a process that has ended and is expected back. Returns whether it did.
    pub(super) fn come_back(&mut self) -> bool {
        let standing = self.account.standing();
        let is_expected = self.status.spawn.comes_back && self.run.is_some();
        let Some(free_at) = standing.free_at().filter(|_| is_expected) else { return false };
        let when = if standing.barred_by().is_some() { "when its limit is renewed" } else { "with the daemon" };
        self.note(&format!("engine: it was cut off by a shutdown, and comes back {when}"));
        self.status.restart_at = Some(free_at.max(Timestamp::now()));
        // Not a first launch, so a failure is tried again: the network may not be up yet.
        (self.status.streak.restarts, self.status.ended_by) = (self.status.streak.restarts.max(1), None);
        self.schedule_restart();
        true
    }

    /// Timers stand still while the machine sleeps, so a long wait is taken in steps.
    pub(super) fn restart_due(&self, time: Timestamp) -> impl Future<Output = ()> + use<> {
        let allowed = self.shared.tenure.may_restart();
        async move {
            while time > Timestamp::now() {
                tokio::time::sleep(until(time).min(CLOCK_CHECK)).await;
            }
            allowed.await
        }
    }

    /// One that comes back first needs word that its pool has room. That word brings [`Self::stop_waiting`].
    pub(super) fn restart_if_free(&mut self) {
        let standing = self.account.standing();
        if self.status.spawn.comes_back && (standing.barred_by().is_some() || !standing.knows_its_pool()) {
            return self.enforce();
        }
        self.restart();
    }

    /// Puts off a comeback until the limits that bar it have been renewed. Returns whether a restart waits for that.
    pub(super) fn wait_for_renewal(&mut self, standing: &Standing) -> bool {
        let Some((due, free_at)) = self.status.restart_at.zip(standing.free_at()) else { return false };
        if self.status.spawn.comes_back && due < free_at {
            self.status.restart_at = Some(free_at);
            self.schedule_restart();
        }
        self.status.spawn.comes_back || due >= free_at
    }

    /// Room to spend ends that wait.
    pub(super) fn stop_waiting(&mut self, standing: &Standing) {
        if self.status.spawn.comes_back && self.status.restart_at.is_some() && standing.knows_its_pool() {
            self.status.restart_at = self.status.restart_at.min(Some(Timestamp::now()));
            self.schedule_restart();
        }
    }
}

impl Agent {
    /// Whether the daemon holds no turn of this agent's that its end would cut short.
    pub fn is_between_turns(&self) -> bool {
        self.peek().hosting.turns.is_empty()
    }

    pub async fn turns_over(&self) {
        let turns = self.peek().hosting.turns.clone();
        turns.wait().await;
    }

    /// Lets turns and calls end, then drains, then stops, each until its time. A restart that is due stays due.
    pub async fn suspend(&self, [drain_at, term_at, kill_at]: [Instant; 3]) {
        self.lock().hosting.draining = true;
        let idle = async {
            self.turns_over().await;
            let is_silent = |this: &Supervisor| {
                this.status.state != State::Running || this.status.spawn.conversation.turn.is_none()
            };
            self.wait_until(|this| is_silent(this).then_some(())).await;
            self.calls_settled().await;
        };
        let _ = timeout_at(drain_at, idle).await;
        self.lock().expect_back();
        // The drain may pause the agent, and a kill must not leave that looking like the user's wish.
        let _ = self.settle().await;
        if self.peek().is_engine() {
            let _ = timeout_at(term_at, self.turns_over()).await;
        } else if self.peek().status.state == State::Running {
            let _ = timeout_at(term_at, self.drain(Some(u32::MAX.into()))).await;
        }
        self.lock().close_for_now();
        if self.peek().status.state.is_live() && !self.peek().is_engine() {
            let _ = self.stop(kill_at - Instant::now(), Cause::command("stop"), None).await;
        }
        let _ = timeout_at(kill_at, self.emptied()).await;
        let _ = self.settle().await;
    }
}
