use std::path::Path;

use ostler::{
    BUILD, Client, Error, Result,
    api::{DaemonState, Env, Request},
    documents::{Instance, Version},
    lifecycle::State,
};
use ostler_core::{
    blueprint::Survey,
    budget::Action,
    manifest::{KINDS, built_in},
    text::grouped,
};
use ostler_process::{StateDir, files, room, sandbox};
use serde::Serialize;

use super::{daemon, output, own_env};

const LITTLE_DISK: u64 = 500 << 20;
/// Room for a thousand agents, or as many calls at once.
const ENOUGH: u64 = 4096;

/// Check the state folder, the daemon, the sandbox, the agents and the system's limits, and say how to fix each fault
///
/// The exit code is 1 if a check fails, and 0 if there are only warnings.
#[derive(clap::Args)]
pub struct Args {
    /// Print a JSON document
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Verdict {
    Ok,
    Warn,
    Fail,
}

#[derive(Serialize)]
struct Finding {
    check: String,
    status: Verdict,
    detail: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    fix: Option<String>,
}

#[derive(Default, Serialize)]
struct Findings {
    schema_version: Version<1>,
    findings: Vec<Finding>,
}

impl Findings {
    fn ok(&mut self, check: &str, detail: impl ToString) {
        self.findings.push(Finding { check: check.into(), status: Verdict::Ok, detail: detail.to_string(), fix: None });
    }

    fn fault(&mut self, status: Verdict, check: &str, detail: impl ToString, fix: impl ToString) {
        let (detail, fix) = (detail.to_string(), Some(fix.to_string()));
        self.findings.push(Finding { check: check.into(), status, detail, fix });
    }

    fn error(&mut self, check: &str, error: Error, fix: impl ToString) {
        self.fault(Verdict::Fail, check, error.message, error.hint.unwrap_or_else(|| fix.to_string()));
    }

    fn failures(&self) -> usize {
        self.findings.iter().filter(|finding| finding.status == Verdict::Fail).count()
    }

    fn state_folder(&mut self, state: &StateDir) {
        let (check, root, elsewhere) =
            ("state folder", state.root(), "or set OSTLER_STATE_DIR to a folder of your own");
        let nearest = root.ancestors().find(|folder| folder.exists()).unwrap_or(Path::new("/"));
        if !nearest.is_dir() || !room::can_write(nearest) {
            let detail = format!("{} is not a folder that you can write to", nearest.display());
            return self.fault(Verdict::Fail, check, detail, format!("mend that, {elsewhere}"));
        } else if nearest != root {
            self.ok(check, format!("{} is made when it is first needed", root.display()));
        } else if let Err(error) = files::check_owner(root) {
            return self.fault(Verdict::Fail, check, error, format!("run Ostler as that user, {elsewhere}"));
        } else if !files::is_private(root).unwrap_or(false) {
            let fix = format!("run `chmod 700` on it, {elsewhere}");
            self.fault(Verdict::Fail, check, format!("{} is open to other users", root.display()), fix);
        } else {
            self.ok(check, root.display());
        }
        match room::free_bytes(nearest).map(|bytes| (bytes, format!("{} MB free", grouped(bytes >> 20)))) {
            Ok((bytes, free)) if bytes >= LITTLE_DISK => self.ok("disk", free),
            Ok((_, free)) => self.fault(Verdict::Warn, "disk", free, "free some space: a full disk holds every agent"),
            Err(error) => self.fault(Verdict::Warn, "disk", error, "check that the folder's disk is mounted"),
        }
    }

    /// The agents, and whether any needs the sandbox.
    fn daemon(&mut self, client: &Client, env: &Env) -> Result<bool> {
        let (agents, status) = (client.list()?.instances, client.status()?);
        if daemon::is_outdated(&status) {
            let fix = "it is replaced once no call is in flight; or run `ostler daemon stop --keep-agents`";
            self.fault(Verdict::Warn, "daemon", format!("it is older than this binary, {BUILD}"), fix);
            return Ok(false);
        }
        self.ok("daemon", format!("running, version {}", status.build.unwrap_or_default()));
        let secrets = client.secrets().map_err(|error| self.error("secrets", error, "mend secrets.toml")).ok();
        let mut needs_sandbox = false;
        for agent in agents {
            // What `ostler run` starts has no survey, and nothing to check.
            if let Ok(survey) = client.call::<Survey>(&Request::Survey { name: agent.name.clone() }) {
                needs_sandbox |= survey.is_sandboxed;
                self.agent(&agent, survey, secrets.as_deref(), env);
            }
        }
        Ok(needs_sandbox)
    }

    fn agent(&mut self, agent: &Instance, survey: Survey, secrets: Option<&[String]>, env: &Env) {
        let (name, check, before) = (&agent.name, &format!("agent {}", agent.name), self.findings.len());
        // A relative path is taken from where the agent runs, and may be made later.
        let is_checkable = |program: &&String| !program.contains('/') || program.starts_with('/');
        for program in survey.programs.iter().filter(is_checkable).filter(|it| sandbox::find_program(it, env).is_none())
        {
            let fix = survey.install.as_ref().map(|install| format!("install it with: {install}"));
            let fix = fix.unwrap_or("install it, or put its folder on PATH".into());
            self.fault(Verdict::Fail, check, format!("the program '{program}' was not found"), fix);
        }
        let is_unset = |name: &&String| env.value(name).is_none() && secrets.is_some_and(|all| !all.contains(name));
        for secret in survey.blueprint.secrets.difference(&survey.inline_secrets).filter(is_unset) {
            let fix = format!("run `ostler secret set {secret}`");
            self.fault(Verdict::Fail, check, format!("the secret {secret} is not set"), fix);
        }
        let look = format!("see `ostler agent show {name}` and `ostler agent logs {name}`");
        let failure = agent.failed_cause.iter().filter(|_| agent.state == State::Failed);
        failure.chain(&agent.warnings).for_each(|warning| self.fault(Verdict::Warn, check, warning, &look));
        let is_pooled = survey.blueprint.config.contains_key("budget.pool");
        match &agent.budget {
            None if !is_pooled => {
                let fix = format!("run `ostler agent config set {name} budget.dollars.daily 10`, or set another limit");
                self.fault(Verdict::Warn, check, "nothing limits its spending", fix);
            }
            Some(budget) if budget.breach_action == Action::Warn => {
                let fix = format!("run `ostler agent config unset {name} budget.breach_action`");
                self.fault(Verdict::Warn, check, "its budget only warns", fix);
            }
            _ if self.findings.len() == before => self.ok(check, agent.state),
            _ => {}
        }
    }

    fn kinds(&mut self, env: &Env) {
        let program = |(kind, _): &(&'static str, &str)| Some((*kind, built_in(kind).ok()?.start?.exec));
        let kinds = KINDS.iter().filter_map(program);
        let found: Vec<_> =
            kinds.filter(|(_, exec)| sandbox::find_program(exec, env).is_some()).map(|it| it.0).collect();
        if found.is_empty() {
            let fix = "for one of the built-in kinds, register it and run this again to see how to install it";
            return self.fault(Verdict::Warn, "agents on PATH", "none of the built-in kinds", fix);
        }
        self.ok("agents on PATH", found.join(", "));
    }

    fn limit(&mut self, check: &str, limit: Option<u64>, setting: &str) {
        match limit {
            Some(few) if few < ENOUGH => {
                let fix = format!("raise {setting} to {ENOUGH} or more in /etc/security/limits.conf, and log in again");
                self.fault(
                    Verdict::Warn,
                    check,
                    format!("only {}, which a large fleet runs out of", grouped(few)),
                    fix,
                );
            }
            _ => self.ok(check, limit.map_or("no limit".into(), grouped)),
        }
    }
}

fn examine(found: &mut Findings, client: &Client, env: &Env) -> bool {
    let state = StateDir::new(client.state_dir().into());
    found.state_folder(&state);
    let is_running = client.status().is_ok_and(|status| status.state == DaemonState::Running);
    if !is_running && (found.failures() > 0 || !state.ledger().exists()) {
        return false;
    }
    let fix = format!("see {}", state.daemon_log().display());
    found.daemon(client, env).map_err(|error| found.error("daemon", error, fix)).unwrap_or(false)
}

pub fn run(Args { json }: Args) -> Result<()> {
    let (mut found, env) = (Findings::default(), own_env());
    let client = Client::from_env().map_err(|error| found.error("state folder", error, "set OSTLER_STATE_DIR"));
    let needs_sandbox = client.is_ok_and(|client| examine(&mut found, &client, &env));
    match sandbox::check(&env) {
        Ok(enforced) => found.ok("sandbox", enforced),
        Err(fix) => {
            let verdict = if needs_sandbox { Verdict::Fail } else { Verdict::Warn };
            found.fault(verdict, "sandbox", "engines and served agents cannot be confined, and so are refused", fix);
        }
    }
    found.kinds(&env);
    found.limit("open files", room::open_files(), "nofile");
    found.limit("processes", room::processes(), "nproc");
    match daemon::install::Target::default().file() {
        Ok(file) if file.exists() => found.ok("service", file.display()),
        _ => {
            let detail = "after a reboot, agents come back only with your next command";
            found.fault(Verdict::Warn, "service", detail, "run `ostler daemon install`");
        }
    }

    if json {
        output::json(&found);
    }
    for Finding { check, status, detail, fix } in found.findings.iter().filter(|_| !json) {
        say!("{} {check}: {detail}", ["✓", "!", "✗"][*status as usize]);
        fix.iter().for_each(|fix| say!("  fix: {fix}"));
    }
    match found.failures() {
        0 => Ok(()),
        count => Err(Error::failed(format!("checks that failed: {count}"))),
    }
}
