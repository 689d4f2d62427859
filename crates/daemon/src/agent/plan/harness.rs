//! The `harness` key: checking a harness and deploying it where a program is about to run.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use ostler_core::{
    Context, Error, ErrorKind, Result,
    api::Env,
    config::{PASS_THROUGH, secret_name},
    engine::Entry,
};
use ostler_harness::{
    Harness,
    code::{Code, Setting},
    deploy::{self, Host, Options},
};
use ostler_process::{
    Masker,
    job::Leash,
    protocol::Program,
    sandbox::{self, Network, Sandbox},
};
use tokio::sync::oneshot;

use super::Plan;
use crate::{
    agent::{Agent, Supervisor, hosting::Seat},
    secrets::Resolver,
};

/// All that is needed to do the work away from the daemon's thread.
struct Fitting {
    agent: String,
    source: Source,
    /// `None` for a kind that is none of the hosts.
    host: Option<Host>,
    /// `None` to check and not deploy.
    workspace: Option<PathBuf>,
    setting: Setting,
    python: Option<String>,
    /// Secrets that the checker is given, and could put in its findings.
    masks: Vec<String>,
}

enum Source {
    /// With the harness as it last passed, which needs no second check.
    Folder(PathBuf, Option<Arc<Harness>>),
    /// A rollout's workspace holds what the trainer put there, and nothing else.
    Trainer,
    /// The key is not set, but may have been.
    Nothing,
}

#[derive(Default)]
pub struct Fitted {
    harnesses: Vec<Arc<Harness>>,
    /// What the tools need in a sandbox.
    programs: Vec<PathBuf>,
    notes: Vec<String>,
}

impl Fitting {
    /// Dropping the future ends the checker.
    async fn run(self) -> Result<Fitted> {
        let (_cancel, (done, fitted)) = (Leash(self.setting.control.clone()), oneshot::channel());
        let masker = Masker::new(&self.masks);
        std::thread::Builder::new().spawn(move || done.send(self.work()).is_ok()).cannot("check the harness")?;
        fitted
            .await
            .cannot("check the harness")?
            .map_err(|error| Error { message: masker.mask_str(&error.message), ..error })
    }

    fn work(&self) -> Result<Fitted> {
        let harnesses = match (&self.source, &self.workspace) {
            (Source::Folder(folder, Some(passed)), _) if Harness::read(folder)?.tree == passed.tree => {
                vec![passed.clone()]
            }
            (Source::Folder(folder, _), _) => vec![Harness::checked(folder, &self.setting)?.into()],
            (Source::Trainer, Some(workspace)) => deploy::copies(workspace)?.into_iter().map(Arc::new).collect(),
            _ => Vec::new(),
        };
        let mut fitted = Fitted { harnesses, ..Fitted::default() };
        let Some(workspace) = &self.workspace else { return Ok(fitted) };
        let tools = fitted.harnesses.iter().flat_map(|harness| &harness.manifest.tools);
        let mut names: Vec<_> = tools
            .map(|tool| match &tool.code {
                Code::Python { .. } => self.setting.python(),
                Code::Command(words) => words[0].clone(),
            })
            .collect();
        let program = if names.is_empty() { String::new() } else { deploy::program(&self.setting.env)? };
        names.push(program.clone());
        let installed = names.iter().filter_map(|name| sandbox::find_program(name, &self.setting.env));
        fitted.programs = installed.filter(|program| program.is_absolute()).collect();
        fitted.programs.dedup();
        if matches!(self.source, Source::Trainer) || self.setting.control.is_cancelled() {
            return Ok(fitted);
        }
        let (agent, python) = (Some(self.agent.clone()), self.python.clone());
        let options = Options { agent, python, force: true, ..Options::new(program) };
        let hosts = self.host.map_or(Host::ALL.into(), |host| vec![host]);
        match deploy::replace(fitted.harnesses.first().map(|harness| &**harness), workspace, &hosts, &options) {
            Ok(notes) => fitted.notes = notes,
            Err(error) if fitted.harnesses.is_empty() => fitted.notes.push(error.to_string()),
            Err(error) => return Err(Error { kind: ErrorKind::Failed, ..error }),
        }
        Ok(fitted)
    }
}

/// The values of the variables that were configured as secrets.
fn secrets_in<'a>(program: &Program, configured: impl Iterator<Item = (&'a str, &'a str)>) -> Vec<String> {
    let values = configured.filter_map(|(name, value)| secret_name(value).and(program.env.value(name)));
    values.map(|value| value.to_string_lossy().into()).collect()
}

impl Supervisor {
    /// `None` if there is nothing to do before `program` runs.
    fn fitting(&self, program: &Program, kind: &str, inherited: &Env, is_rollout: bool) -> Option<Fitting> {
        let home = program.sandbox.as_ref().and_then(|sandbox| sandbox.home.as_ref());
        let workspace = home.filter(|_| program.cwd == Path::new(sandbox::HOME)).unwrap_or(&program.cwd);
        let source = match self.config.get("harness") {
            Some(folder) if !is_rollout => Source::Folder(folder.into(), self.harness.clone()),
            _ if !deploy::has_record(workspace) => return None,
            _ if is_rollout => Source::Trainer,
            _ => Source::Nothing,
        };
        let python = program.env.value("OSTLER_PYTHON").or(inherited.value("OSTLER_PYTHON"));
        let mut setting = Setting::new(program.env.clone());
        setting.env.extend(python.map(|python| ("OSTLER_PYTHON".into(), python.into())));
        // The agent may be able to edit the harness, so its code gets no more than the agent does.
        setting.sandbox = program.sandbox.as_ref().map(|own| Sandbox {
            read: [&own.read[..], &own.write].concat(),
            masked: own.masked.clone(),
            network: Network::None,
            ..Sandbox::default()
        });
        let (agent, python) = (self.name.to_string(), python.map(|python| python.to_string_lossy().into()));
        let mut masks = self.run.as_ref().map(|run| run.plan.masks.clone()).unwrap_or_default();
        masks.extend(secrets_in(program, self.passed_through()));
        let (host, workspace) = (Host::of_kind(kind), Some(workspace.clone()));
        Some(Fitting { agent, source, host, workspace, setting, python, masks })
    }

    fn passed_through(&self) -> impl Iterator<Item = (&str, &str)> {
        self.config.iter().filter_map(|(key, value)| Some((key.strip_prefix(PASS_THROUGH)?, value)))
    }

    /// What must be done before the run's own program starts.
    pub(in crate::agent) fn fitting_for_spawn(&self) -> impl Future<Output = Result<Fitted>> + use<> {
        let is_rollout = self.guest.as_ref().is_some_and(|guest| guest.visit.workspace().is_some());
        let fitting = self.run.as_ref().and_then(|run| {
            let program = run.plan.program(self.shared.state.mark(self.status.spawn.id), None);
            self.fitting(&program, &self.registration.manifest.kind, &run.plan.inherited, is_rollout)
        });
        async { if let Some(fitting) = fitting { fitting.run().await } else { Ok(Fitted::default()) } }
    }

    pub(in crate::agent) fn fit_spawn(&mut self, fitted: Fitted) {
        self.tell(&fitted);
        if let Some(sandbox) = self.run.as_mut().and_then(|run| run.plan.sandbox.as_mut()) {
            sandbox.programs.extend(fitted.programs);
        }
    }

    fn tell(&mut self, fitted: &Fitted) {
        fitted.notes.iter().for_each(|note| self.note(&format!("harness: {note}")));
    }

    /// An engine has no program until its first turn, so its start only checks the harness.
    pub(in crate::agent) fn check_then_become_ready(&mut self) {
        if self.config.get("harness").is_none() {
            return self.become_ready();
        }
        self.harness = None;
        let fitting = self.fitting_for_check();
        let checked = self.later(async { fitting?.run().await }, |this, fitted| match fitted {
            Ok(mut fitted) => {
                this.harness = fitted.harnesses.pop();
                this.become_ready();
            }
            Err(error) => this.fail_launch(error.to_string()),
        });
        if let Some(live) = &mut self.live {
            live.step = Some(checked);
        }
    }

    fn fitting_for_check(&self) -> Result<Fitting> {
        let inherited = self.run.as_ref().map(|run| run.plan.inherited.clone()).unwrap_or_default();
        let mut secrets = Resolver::new(&inherited, &self.shared.state.secrets());
        let mut plan = Plan { inherited: inherited.clone(), ..Plan::default() };
        self.confine(&mut plan, &self.home(), self.config.get("workdir").map(PathBuf::from))?;
        for (name, value) in self.passed_through() {
            plan.set(name, &secrets.resolve(name, value)?);
        }
        let program = plan.program(self.shared.state.mark(self.status.spawn.id), None);
        let fitting = self.fitting(&program, "", &inherited, false).expect("the key is set");
        Ok(Fitting { workspace: None, ..fitting })
    }
}

impl Agent {
    /// Readies one turn of an engine. Nobody is there to approve a tool, so the harness's own are approved beforehand.
    pub(in crate::agent) async fn fit_turn(&self, entry: &Entry, program: &mut Program, seat: &Seat) -> Result<()> {
        let (kind, is_rollout) = (entry.kind.as_deref().unwrap_or_default(), seat.workspace().is_some());
        let Some(mut fitting) = self.peek().fitting(program, kind, &seat.inherited, is_rollout) else { return Ok(()) };
        fitting.masks.extend(secrets_in(program, entry.env.iter().flatten().map(|(name, value)| (&**name, &**value))));
        let host = fitting.host;
        let mut fitted = tokio::select! {
            fitted = fitting.run() => fitted?,
            () = seat.ending.cancelled() => return Ok(()),
        };
        // Under a command set, naming a program would let the engine start it.
        if program.sandbox.as_ref().is_none_or(|sandbox| sandbox.commands.is_none()) {
            program.sandbox.iter_mut().for_each(|sandbox| sandbox.programs.append(&mut fitted.programs));
            let flags =
                fitted.harnesses.iter().flat_map(|harness| host.map(|host| host.unattended(harness, &program.cwd)));
            let first = usize::from(entry.wrapper.is_some());
            program.args.splice(first..first, flags.flatten());
        }
        let mut this = self.lock();
        this.tell(&fitted);
        if !is_rollout {
            this.harness = fitted.harnesses.pop();
        }
        Ok(())
    }
}
