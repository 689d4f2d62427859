use std::time::Duration;

use ostler_core::{
    Result,
    event::Cause,
    lifecycle::{STOP_WINDOW, Trigger},
};

use super::{
    Agent, Supervisor,
    checks::{POLL, age},
    pause::COMMAND_TIME,
};

/// How long a keeper may take to clear up after a program that has exited.
const EXIT_TIME: Duration = Duration::from_secs(3);
/// An idle file that is older than this says nothing.
const IDLE_AGE: Duration = Duration::from_secs(2);

impl Agent {
    /// Asks the agent to take no new work, waits until it is idle, and stops it.
    pub(super) async fn drain(&self, timeout_ms: Option<u64>) -> Result<Vec<String>> {
        let (manifest, home, run, spawn) = {
            let this = self.peek();
            this.check(Trigger::Pause, "drain")?;
            (this.registration.manifest.clone(), this.home(), this.status.run, this.status.spawn.id)
        };
        let limit =
            Duration::from_millis(timeout_ms.or(manifest.drain.as_ref().map(|it| it.timeout_ms)).unwrap_or(30_000));
        let (begun, mut notes) = (tokio::time::Instant::now(), Vec::new());
        let same_process = |this: &Supervisor| this.status.spawn.id == spawn && this.status.state.is_live();
        let idle = async {
            self.lock().hosting.draining = true;
            let turns = self.peek().hosting.turns.clone();
            turns.wait().await;
            if manifest.cooperative.is_some()
                && let Err(error) = self.pause(limit.min(COMMAND_TIME) + Duration::from_secs(1)).await
            {
                // A program may answer the command by exiting, which cuts the command short.
                let ended = self.wait_until(|this| (!same_process(this)).then_some(()));
                tokio::time::timeout(EXIT_TIME, ended).await.map_err(|_| error)?;
            }
            let idle_file = manifest.drain.and_then(|drain| drain.idle_file).map(|file| home.join(file));
            let busy = || idle_file.as_ref().is_some_and(|file| age(file).is_none_or(|age| age > IDLE_AGE));
            while busy() && same_process(&self.peek()) {
                tokio::time::sleep(POLL).await;
            }
            Result::Ok(())
        };
        let waited = tokio::time::timeout(limit, idle).await.ok().transpose();
        let completed = waited.inspect_err(|_: &ostler_core::Error| self.lock().hosting.draining = false)?.is_some();
        if !completed {
            notes.push(format!("it was not idle after {} ms, and was stopped anyway", limit.as_millis()));
        }
        if self.peek().status.run == run && self.peek().status.run_is_open() {
            let outcome = Cause::DrainStopped { completed, waited_ms: begun.elapsed().as_millis() as u64 };
            self.stop(STOP_WINDOW, Cause::command("drain"), Some(outcome)).await?;
        }
        Ok(notes)
    }
}
