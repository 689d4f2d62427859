//! Pausing and resuming, by signal or by the adapter's own commands.

use std::time::Duration;

use ostler_core::{
    Error, ErrorKind, Result,
    event::Cause,
    lifecycle::{State, Trigger},
    manifest::{Command, Support},
    status::Pauser,
};
use ostler_process::protocol::Order;

use super::{Agent, Supervisor, link::Live};

pub const COMMAND_TIME: Duration = Duration::from_secs(30);
const BEST_EFFORT: &str = "this adapter's pause is best-effort: the state changes, but the process is sent no signal";

fn is_busy(live: &Live) -> bool {
    live.command.is_some_and(|id| live.awaited.contains_key(&id))
}

impl Supervisor {
    pub(super) fn thaw(&mut self, cause: Cause) {
        (self.status.spawn.frozen, self.status.spawn.paused_by) = (false, None);
        self.transition(Trigger::Resume, cause);
        self.watch_liveness();
        self.enforce();
    }

    fn pause_by_signal(&mut self) -> Result<Vec<String>> {
        match self.registration.manifest.pause.here() {
            Support::Unsupported => Err(ErrorKind::Unsupported
                .error(format!("cannot pause '{}': its adapter does not support pause here", self.name))
                .hint("stop it instead")),
            Support::BestEffort => {
                self.mark_paused(Pauser::User, Cause::PauseBestEffort { detail: BEST_EFFORT.into() });
                Ok(vec![BEST_EFFORT.into()])
            }
            Support::Guaranteed => {
                self.status.spawn.frozen = true;
                self.hold();
                self.mark_paused(Pauser::User, Cause::command("pause"));
                Ok(Vec::new())
            }
        }
    }
}

impl Agent {
    pub(super) async fn pause(&self, limit: Duration) -> Result<Vec<String>> {
        self.peek().check(Trigger::Pause, "pause")?;
        let commands = self.peek().registration.manifest.cooperative.clone();
        let Some((pause, _)) = commands else {
            let notes = self.lock().pause_by_signal()?;
            self.obeyed().await;
            return Ok(notes);
        };
        let ran = self.run_command("pause", &pause, limit).await;
        let mut this = self.lock();
        let is_over = this.live.as_ref().is_some_and(|live| !is_busy(live));
        if ran.is_err() && is_over && this.status.state == State::Running && this.status.spawn.stop.is_none() {
            this.watch_liveness();
        }
        ran?;
        if this.status.state == State::Paused {
            // A budget froze it meanwhile. The resume command is still owed.
            this.status.spawn.paused_by = Some(Pauser::Command);
            return Ok(Vec::new());
        }
        this.check(Trigger::Pause, "pause")?;
        this.mark_paused(Pauser::Command, Cause::PauseCooperative { command: pause.exec });
        Ok(Vec::new())
    }

    pub(super) async fn resume(&self) -> Result<Vec<String>> {
        let command = {
            let mut this = self.lock();
            this.check(Trigger::Resume, "resume")?;
            this.check_budget("resume")?;
            this.check_pool("resume")?;
            let by_command = this.status.spawn.paused_by == Some(Pauser::Command);
            let command = this.registration.manifest.cooperative.clone().filter(|_| by_command);
            if command.is_none() && !this.status.spawn.frozen {
                this.thaw(Cause::ResumeBestEffort { detail: BEST_EFFORT.into() });
                return Ok(vec![BEST_EFFORT.into()]);
            }
            this.status.spawn.frozen = false;
            this.hold();
            if command.is_none() {
                this.thaw(Cause::command("resume"));
            }
            command
        };
        let Some((_, resume)) = command else {
            self.obeyed().await;
            return Ok(Vec::new());
        };
        self.run_command("resume", &resume, COMMAND_TIME).await?;
        let mut this = self.lock();
        this.check(Trigger::Resume, "resume")?;
        this.thaw(Cause::ResumeCooperative { command: resume.exec });
        Ok(Vec::new())
    }

    /// Waits until the keeper has carried out the orders sent so far, unless it cannot say.
    async fn obeyed(&self) {
        let (_, answered) = self.lock().ask_keeper(|id| Order::Confirm { id });
        let _ = tokio::time::timeout(Duration::from_secs(5), answered).await;
    }

    async fn run_command(&self, verb: &str, command: &Command, limit: Duration) -> Result<()> {
        let answered = {
            let mut this = self.lock();
            let run = this.run.as_ref().filter(|_| this.live.as_ref().is_some_and(|live| !is_busy(live)));
            let run =
                run.ok_or_else(|| ErrorKind::Conflict.error(format!("a command of '{}' is still running", this.name)))?;
            let program = run.plan.program(this.shared.state.mark(this.status.spawn.id), Some(command));
            let (id, answered) = this.ask_keeper(|id| Order::Run { id, program, limit });
            let is_running = this.status.state == State::Running;
            if let Some(live) = &mut this.live {
                live.command = Some(id);
                // A program that is winding down may fall silent, so its liveness is not judged meanwhile.
                live.step.take_if(|_| is_running);
            }
            answered
        };
        match answered.await.unwrap_or_else(|_| Some("was cut short by the agent's end".into())) {
            None => Ok(()),
            Some(failure) => Err(Error::failed(format!("the {verb} command of '{}' {failure}", self.name()))
                .hint(format!("its output is in `ostler agent logs {}`", self.name()))),
        }
    }
}
