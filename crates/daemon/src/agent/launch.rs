//! Opening a run, spawning its processes, and taking it over from an earlier daemon.

use std::{sync::Arc, time::Duration};

use ostler_core::{
    Context, Error, ErrorKind, Result,
    api::Env,
    budget::{Breach, Scope},
    event::Cause,
    lifecycle::{State, Trigger},
    manifest::{Channel, MeteringSource, Probe, Support},
    status::{LineFlaws, Origin, RunId, Spawn},
    usage_line,
};
use ostler_ledger::Change;
use ostler_meter::{Lane, Target, Upstream};
use ostler_process::{
    Masker, files,
    protocol::{self, Stdio},
    socket,
};

use super::{Agent, Supervisor, Task, link::Live, plan::Plan};
use crate::manifest_file;

pub struct Run {
    pub plan: Plan,
    pub masker: Masker,
    pub lanes: Vec<Arc<Lane>>,
    pub restart: Option<Task>,
    pub midnight: Option<Task>,
    _breaches: Task,
}

impl Supervisor {
    /// Opens a new run. On an error nothing has changed. Returns notes for the user.
    pub(super) fn start(&mut self, env: Arc<Env>) -> Result<Vec<String>> {
        self.check(Trigger::Start, "start")?;
        self.shared.ledger.health()?;
        self.reread_delivery()?;
        let standing = self.account.standing();
        let outlasts_run = |breach: &&Breach| breach.limit.scope != Scope::PerRun || breach.limit.value == 0;
        if let Some(breach) = standing
            .breaches
            .iter()
            .find(outlasts_run)
            .filter(|_| standing.terms.budget.is_hard())
            .or(standing.above.as_ref())
        {
            return Err(self.over_budget("start", breach));
        }
        self.check_price(&standing.terms, self.wants_meter())?;
        self.check_pool("start")?;
        let mut notes = Vec::new();
        let plan = self.plan(env, None, &mut notes)?;
        let run = self.guest.as_ref().map_or_else(|| RunId(self.shared.new_id()), |guest| guest.run);
        let listener = self.bind_door(self.config.listen())?;
        self.install(plan, run, true)?;
        self.open_hosting();
        if let Some(listener) = listener {
            self.open_door(listener).inspect_err(|_| self.close_run())?;
            notes.extend(self.door_notes());
        }
        self.account.set_run(Some(run));
        (self.status.run, self.status.streak) = (run, Default::default());
        (self.status.flaws, self.status.ended_by) = (LineFlaws::default(), None);
        self.spawn();
        Ok(notes)
    }

    /// The automatic start that follows a crash, within the same run.
    pub(super) fn restart(&mut self) {
        let Some(earlier) = self.run.as_ref().map(|run| run.plan.clone()) else { return };
        let planned =
            self.reread_delivery().and_then(|()| self.plan(earlier.inherited.clone(), Some(&earlier), &mut Vec::new()));
        let installed = planned.and_then(|plan| self.install(plan, self.status.run, true));
        self.spawn();
        if let Err(error) = installed {
            self.fail_launch(error.to_string());
        }
    }

    fn reread_delivery(&mut self) -> Result<()> {
        let Origin::File(file) = &self.registration.origin else { return Ok(()) };
        let unreadable = |error| Error { kind: ErrorKind::Failed, ..error };
        let delivery = manifest_file::read(file).map_err(unreadable)?.delivery;
        if delivery != self.registration.manifest.delivery {
            self.registration.manifest.delivery = delivery;
            self.save_registration();
        }
        Ok(())
    }

    /// Makes `plan` the run's, and opens its lanes on the meter.
    fn install(&mut self, plan: Plan, run: RunId, is_new: bool) -> Result<()> {
        let meter = &self.shared.meter;
        let lane = |(_, target): &(String, Target)| {
            Ok(Lane::new(self.account.clone(), run, Upstream::new(target.clone())?, self.model_gate()?))
        };
        let lanes = plan.lanes.iter().map(lane).collect::<Result<Vec<_>>>()?;
        if is_new {
            self.unsaved.push(Change::Seal(self.account.id, Some(self.shared.sealer.seal(&plan)?)));
        }
        self.run.iter().flat_map(|run| &run.plan.lanes).for_each(|(prefix, _)| meter.close_lane(prefix));
        plan.lanes.iter().zip(&lanes).for_each(|((prefix, _), lane)| meter.open_lane(prefix, lane.clone()));
        if self.config.rates().is_none() && (!lanes.is_empty() || self.config.get("model").is_some()) {
            tokio::task::spawn_blocking(ostler_meter::warm_up);
        }
        let (signal, this) = (self.account.breach_signal(), self.this.clone());
        let _breaches = Task::new(tokio::spawn(async move {
            loop {
                signal.notified().await;
                if let Some(inner) = this.upgrade() {
                    Agent(inner).lock().enforce();
                }
            }
        }));
        self.run =
            Some(Run { masker: Masker::new(&plan.masks), plan, lanes, restart: None, midnight: None, _breaches });
        Ok(())
    }

    pub(super) fn close_run(&mut self) {
        for (prefix, _) in self.run.take().iter().flat_map(|run| &run.plan.lanes) {
            self.shared.meter.close_lane(prefix);
        }
        self.close_hosting();
        self.status.restart_at = None;
        self.account.set_run(None);
        self.unsaved.push(Change::Seal(self.account.id, None));
        self.enforce();
    }

    fn spawn(&mut self) {
        self.status.restart_at = None;
        self.status.spawn = Spawn { id: self.shared.new_id(), ..Spawn::default() };
        self.transition(Trigger::Start, Cause::command("start"));
        let mut live = Live::new(self.stall().protocol(self.status.spawn.id), 0);
        if !matches!(self.registration.origin, Origin::Foreground | Origin::Engine) {
            // No process may exist that the ledger does not know to look for.
            let (ledger, fitting) = (self.shared.ledger.clone(), self.fitting_for_spawn());
            let prepared = async move {
                ledger.flush().await?;
                fitting.await
            };
            live.step = Some(self.later(prepared, |this, fitted| {
                if let Err(error) = fitted.map(|fitted| this.fit_spawn(fitted)).and_then(|()| this.start_keeper()) {
                    this.fail_launch(error.to_string());
                }
            }));
        }
        self.live = Some(live);
        if self.is_engine() {
            self.status.spawn.started_at = Some(jiff::Timestamp::now());
            self.check_then_become_ready();
        }
        self.enforce();
    }

    fn start_keeper(&mut self) -> Result<()> {
        let Some(Run { plan, .. }) = &self.run else { return Ok(()) };
        let (stall, id, manifest) = (self.stall(), self.status.spawn.id, &self.registration.manifest);
        let stdio = match (manifest.channel, manifest.interaction.here()) {
            (Channel::Acp, _) => Stdio::Messages,
            (_, Support::Unsupported) => Stdio::Closed,
            _ => Stdio::Open,
        };
        let mut markers = Vec::new();
        if self.metering() == MeteringSource::SelfReported {
            markers.extend(usage_line::MARKERS.map(String::from));
        }
        if let Some(Probe::LogContains { line }) = manifest.readiness.as_ref().map(|check| &check.probe) {
            markers.push(line.clone());
        }
        let program = plan.program(self.shared.state.mark(id), None);
        let (log_size, secrets) = (self.config.log_size(), plan.masks.clone());
        let started = files::create_dir(&stall.0)
            .and_then(|()| files::remove(&stall.protocols()))
            .and_then(|()| self.shared.service.start_keeper(&stall));
        let spawn = protocol::Spawn { id, program, stdio, stall, log_size, secrets, markers };
        self.attach(started.cannot("start a keeper")?)?;
        self.send(&spawn);
        self.hold();
        Ok(())
    }

    /// Picks up where the last daemon was killed.
    pub(super) fn adopt(&mut self, sealed: Option<Vec<u8>>) {
        if !self.status.run_is_open() {
            let _ = files::remove(&self.stall().protocols());
            return;
        }
        let plan = self.shared.sealer.unseal::<Plan>("the run's saved environment", &sealed.unwrap_or_default());
        let restored = plan.and_then(|plan| {
            let moved = !plan.lanes.is_empty() && self.shared.serve_meter()? != plan.port;
            self.install(plan, self.status.run, false)?;
            if moved { Err(Error::failed("another program has taken the meter's port")) } else { Ok(()) }
        });
        self.open_hosting();
        self.reopen_door();
        if !self.status.state.is_live() {
            return if self.run.is_some() { self.schedule_restart() } else { self.close_run() };
        }
        let (stall, spawn) = (self.stall(), &self.status.spawn);
        self.live = Some(Live::new(stall.protocol(spawn.id), spawn.journal));
        if self.speaks_acp() {
            self.find_transcript_end();
        }
        if self.registration.origin == Origin::Foreground {
            self.watch_owner();
        } else if self.is_engine() {
            self.enforce();
        } else if socket::connect(&stall.socket()).ok().flatten().is_none_or(|stream| self.attach(stream).is_err()) {
            self.attend(None);
        }
        match (restored, self.status.state) {
            (Err(error), _) => self.end_with(Cause::Crashed { detail: error.to_string() }, Duration::from_secs(5)),
            (Ok(()), State::Starting) => self.watch_launch(),
            (Ok(()), State::Running) => self.watch_liveness(),
            _ => {}
        }
        self.repeat_stop();
    }
}
