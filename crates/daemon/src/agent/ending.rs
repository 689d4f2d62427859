//! Ordering a process to end, and what follows when one has.

use std::time::Duration;

use jiff::Timestamp;
use ostler_core::{
    Result,
    event::Cause,
    lifecycle::{Ending, LAUNCH_WATCH, State, Trigger},
    status::{Origin, Stop},
};
use ostler_process::{
    os,
    protocol::{Exit, Order},
};

use super::{Supervisor, from_now, since, until};

const LONGEST_WINDOW: Duration = Duration::from_secs(30 * 86_400);
/// What is left of its stop window to an agent that goes on spending past a hard limit.
const SPENDING_WINDOW: Duration = Duration::from_secs(1);

impl Supervisor {
    /// Begins a stop, joins one under way, or calls off a restart.
    pub(super) fn stop(&mut self, window: Duration, cause: Cause, outcome: Option<Cause>) -> Result<()> {
        if self.status.restart_at.is_some() {
            self.transition(Trigger::CancelRestart, cause);
            self.close_run();
            return Ok(());
        }
        if self.status.state != State::Stopping {
            self.check(Trigger::Stop, "stop")?;
            self.status.spawn.called_off =
                self.status.state == State::Starting && matches!(cause, Cause::Command { .. });
            self.transition(Trigger::Stop, cause);
            if let Some(earlier) = &mut self.status.spawn.stop {
                earlier.cause = None;
            }
        }
        self.order_end(outcome, window);
        Ok(())
    }

    /// Ends a process that has gone wrong. Once it is gone, the agent fails with `cause`.
    pub(super) fn end_with(&mut self, cause: Cause, window: Duration) {
        if self.status.spawn.stop.is_none() {
            self.order_end(Some(cause), window);
        }
    }

    pub(super) fn cut_stop_short(&mut self) {
        let has_time = self.status.spawn.stop.as_ref().is_some_and(|stop| until(stop.deadline) > SPENDING_WINDOW);
        if has_time && self.account.standing().barred_by().is_some() {
            self.order_end(None, SPENDING_WINDOW);
        }
    }

    fn order_end(&mut self, cause: Option<Cause>, window: Duration) {
        let deadline = from_now(window.min(LONGEST_WINDOW));
        let stop = self.status.spawn.stop.get_or_insert(Stop { deadline, cause: None });
        (stop.deadline, stop.cause) = (stop.deadline.min(deadline), stop.cause.take().or(cause));
        let Some(live) = self.live.as_mut().filter(|_| self.registration.origin != Origin::Foreground) else { return };
        if !live.has_keeper() {
            return self.finish(Cause::StopGraceful, Duration::ZERO);
        }
        live.step = None;
        self.cancel_turn();
        self.repeat_stop();
    }

    /// Tells the keeper of the stop that is on record, if there is one.
    pub(super) fn repeat_stop(&mut self) {
        let Some(stop) = &self.status.spawn.stop else { return };
        let command = self.registration.manifest.stop.as_ref().zip(self.run.as_ref());
        let mark = self.shared.state.mark(self.status.spawn.id);
        let first = command.map(|(command, run)| run.plan.program(mark, Some(command)));
        self.send(&Order::Stop { window: until(stop.deadline), first });
    }

    pub(super) fn not_started(&mut self, reason: &str, missing: bool) {
        let exec = self.run.as_ref().map(|run| run.plan.exec.clone()).unwrap_or_default();
        self.fail_launch(match (&self.registration.manifest.install, missing) {
            (Some(install), true) => format!("the program '{exec}' was not found; install it with: {install}"),
            (None, true) => format!("the program '{exec}' was not found; give its absolute path, or put it on PATH"),
            (_, false) => format!("cannot run '{exec}': {reason}"),
        });
    }

    pub(super) fn fail_launch(&mut self, detail: String) {
        self.finish(Cause::LaunchError { detail }, Duration::ZERO);
    }

    pub(super) fn ended(&mut self, exit: Exit, ordered: bool, forced: bool, at: Timestamp) {
        let uptime = self.status.spawn.started_at.and_then(|start| at.duration_since(start).try_into().ok());
        let uptime = uptime.unwrap_or_default();
        let detail = format!("the process {exit}");
        if ordered && self.status.spawn.stop.is_none() {
            // The daemon that gave the order was killed before it could record it.
            self.transition(Trigger::Stop, Cause::command("stop"));
        }
        let manifest = &self.registration.manifest;
        // The adapter's exit codes mean nothing until its program is ready.
        let was_ready = self.status.state != State::Starting || !self.awaits_readiness();
        let cause = match exit {
            _ if self.status.state == State::Stopping && forced && ordered => {
                Cause::StopForced { detail: "it was still running when its stop window closed, and was killed".into() }
            }
            _ if self.status.state == State::Stopping => Cause::StopGraceful,
            _ if self.awaits_handshake() => Cause::LaunchError { detail: format!("{detail} before its ACP handshake") },
            Exit::Code(code) if manifest.restart_codes.contains(&code) && was_ready && uptime >= LAUNCH_WATCH => {
                Cause::RestartRequested { code, detail }
            }
            Exit::Code(code) if code == 0 || (was_ready && manifest.clean_codes.contains(&code)) => {
                Cause::CleanExit { code }
            }
            _ if self.status.state == State::Starting && uptime < LAUNCH_WATCH => Cause::LaunchError { detail },
            _ => Cause::Crashed { detail },
        };
        self.finish(cause, uptime);
    }

    /// The keeper has gone without a last word. Nothing more happens until what it kept is dead.
    pub(super) fn keeper_gone(&mut self) {
        let (leader, mark) = (self.status.spawn.process.clone(), self.shared.state.mark(self.status.spawn.id));
        let sweep = async move {
            let _ = tokio::task::spawn_blocking(move || while !os::sweep(leader.as_ref(), &mark) {}).await;
        };
        let swept = self.later(sweep, |this, ()| {
            let detail = "the process is gone: its keeper was killed, or the machine restarted".into();
            let cause = match this.status.state {
                State::Stopping => Cause::StopForced { detail },
                _ => Cause::Crashed { detail },
            };
            this.finish(cause, this.status.spawn.started_at.map(since).unwrap_or_default());
        });
        if let Some(live) = &mut self.live {
            live.step = None;
            live.keep(swept);
        }
    }

    /// The process is gone. Records why, and restarts it or closes the run.
    pub(super) fn finish(&mut self, cause: Cause, uptime: Duration) {
        self.transcribe("", true, Timestamp::now());
        self.write_transcript();
        if self.live.take().is_none() {
            return;
        }
        self.record_breaches();
        let was = self.status.state;
        let cause = self.status.spawn.stop.take().and_then(|stop| stop.cause).unwrap_or(cause);
        let is_first_launch = was == State::Starting && self.status.streak.restarts == 0;
        let (trigger, ending) = match cause {
            _ if was == State::Stopping => (Trigger::End, None),
            Cause::CleanExit { .. } => (Trigger::End, Some(Ending::Clean)),
            Cause::LaunchError { .. } | Cause::ReadinessTimeout { .. } if is_first_launch => (Trigger::Fail, None),
            Cause::RestartRequested { .. } => (Trigger::Fail, Some(Ending::RestartRequested)),
            _ => (Trigger::Fail, Some(Ending::Crash)),
        };
        self.transition(trigger, cause);
        self.status.ended_by = self.account.standing().barred_by();
        if self.come_back() {
            return;
        }
        // A paused agent was meant to stay still, and one at a limit may not spend.
        let may_restart = self.run.is_some() && self.status.ended_by.is_none() && was != State::Paused;
        let policy = self.config.parsed("restart.policy").unwrap_or_default();
        let ending = ending.filter(|_| may_restart && self.registration.origin != Origin::Foreground);
        match ending.and_then(|ending| self.status.streak.record(ending, uptime, policy)) {
            Some(wait) => {
                self.note(&format!("engine: restarting in {} s", wait.as_secs()));
                self.status.restart_at = Some(from_now(wait));
                self.schedule_restart();
            }
            None => self.close_run(),
        }
    }

    pub(super) fn schedule_restart(&mut self) {
        let restart =
            self.status.restart_at.map(|time| self.later(self.restart_due(time), |this, ()| this.restart_if_free()));
        if let Some(run) = &mut self.run {
            run.restart = restart;
        }
    }
}
