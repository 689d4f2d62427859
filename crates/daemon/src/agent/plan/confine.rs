//! Deciding what a program may see.

use std::path::{Path, PathBuf};

use ostler_core::{Error, Result, config::Network as Setting};
use ostler_process::sandbox::{self, Network, Sandbox};

use super::Plan;
use crate::agent::Supervisor;

/// All that a sandboxed program or an engine inherits. Any other variable could hold a key.
pub fn is_harmless(name: &str) -> bool {
    let names = ["PATH", "LANG", "LANGUAGE", "TZ", "TERM", "USER", "LOGNAME", "LD_LIBRARY_PATH", "NODE_EXTRA_CA_CERTS"];
    names.contains(&name) || name.starts_with("LC_") || ostler_meter::Target::shapes_network(name)
}

impl Plan {
    /// Where the program finds `home`.
    pub fn home_inside(&self, home: &Path) -> PathBuf {
        if self.sandbox.is_some() { sandbox::HOME.into() } else { home.into() }
    }
}

impl Supervisor {
    pub(in crate::agent) fn is_sandboxed(&self) -> bool {
        let by_default = self.is_engine() || self.guest.is_some() || self.config.listen().is_some();
        self.config.flag("sandbox.enabled").unwrap_or(by_default)
    }

    /// Sets where the program runs, and gives it a sandbox if it is to have one. With no `workdir` it runs in `home`.
    pub(in crate::agent) fn confine(&self, plan: &mut Plan, home: &Path, workdir: Option<PathBuf>) -> Result<()> {
        if self.is_sandboxed() {
            let paths = |key| self.config.words(key).into_iter().flatten().map(PathBuf::from);
            plan.sandbox = Some(Sandbox {
                home: Some(home.into()),
                read: paths("sandbox.read").collect(),
                write: paths("sandbox.write").chain(workdir.clone()).collect(),
                masked: vec![self.shared.state.root().into()],
                ..Sandbox::default()
            });
        } else if self.config.parsed("sandbox.network").is_some_and(|network: Setting| network != Setting::Host) {
            let error = Error::failed("sandbox.network cannot be held without a sandbox");
            return Err(error.hint(self.set_hint("sandbox.enabled", "true")));
        }
        plan.is_bare = plan.sandbox.is_some() || self.is_engine();
        let home = plan.home_inside(home);
        if plan.is_bare || self.guest.is_some() {
            plan.set("HOME", &home.to_string_lossy());
        }
        plan.workdir = workdir.unwrap_or(home);
        plan.variables.insert("PWD".into(), Some(plan.workdir.to_string_lossy().into()));
        if plan.is_bare || plan.inherited.value("PYTHONUNBUFFERED").is_none() {
            // Python holds back what it prints to a pipe, and usage lines that are held back escape the budget.
            plan.set("PYTHONUNBUFFERED", "1");
        }
        Ok(())
    }

    /// Gives the sandbox its network, once it is known whether there is a meter to reach.
    pub(in crate::agent) fn connect_sandbox(&self, plan: &mut Plan) {
        let Some(sandbox) = &mut plan.sandbox else { return };
        sandbox.network = match self.config.parsed("sandbox.network").unwrap_or_default() {
            Setting::Host => Network::Host,
            Setting::Meter if plan.port != 0 => {
                Network::Meter { port: plan.port, socket: self.shared.state.meter_socket() }
            }
            Setting::Meter | Setting::None => Network::None,
        };
    }
}

/// Shows a long-running program the files that its command line names, and its MCP servers.
/// An engine's command line holds the caller's text, so this is not for engines.
pub fn show_named_files(plan: &mut Plan) {
    let Some(sandbox) = &mut plan.sandbox else { return };
    let args = plan.args.iter().chain(plan.mcp_servers.values().flat_map(|server| &server.args));
    sandbox.read.extend(args.map(PathBuf::from).filter(|path| path.is_absolute() && path.is_file()));
    sandbox
        .programs
        .extend(plan.mcp_servers.values().filter_map(|it| sandbox::find_program(&it.command, &plan.inherited)));
}
