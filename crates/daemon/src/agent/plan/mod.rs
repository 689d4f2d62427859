//! From a manifest, config and the caller's environment to the exact process to launch.

mod confine;
mod delivery;
mod harness;
mod metering;

use std::{
    collections::BTreeMap,
    ffi::OsString,
    path::{Path, PathBuf},
    sync::Arc,
};

pub use delivery::Rendered;
use ostler_core::{
    Context, Error, Result,
    api::Env,
    config::{
        PASS_THROUGH, RESERVED,
        values::{McpServer, mcp_servers},
    },
    manifest::{Channel, Command},
    status::Origin,
};
use ostler_meter::Target;
use ostler_process::{files, os, protocol::Program, sandbox::Sandbox};
use serde::{Deserialize, Serialize};

use super::Supervisor;
use crate::secrets::Resolver;

/// Config by key, with secrets looked up and reserved keys filled in.
pub type Values = BTreeMap<String, String>;

pub const DUMMY_KEY: &str = "ostler-holds-the-real-key";

/// All that a spawn needs and that cannot be worked out again. It is stored sealed.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Plan {
    /// The environment of the command that started the run.
    pub inherited: Arc<Env>,
    /// Variables to set, or with `None` to remove.
    pub variables: BTreeMap<String, Option<String>>,
    pub exec: String,
    pub args: Vec<String>,
    pub workdir: PathBuf,
    pub port: u16,
    /// Path prefixes on the meter, and where each leads.
    pub lanes: Vec<(String, Target)>,
    pub mcp_servers: BTreeMap<String, McpServer>,
    pub masks: Vec<String>,
    #[serde(default)]
    pub sandbox: Option<Sandbox>,
    /// It inherits only harmless variables.
    #[serde(default)]
    pub is_bare: bool,
}

impl Plan {
    pub fn env(&self, mark: String, more: &BTreeMap<String, String>) -> Env {
        let passes = |(name, _): &&(OsString, _)| !self.is_bare || name.to_str().is_some_and(confine::is_harmless);
        let mut env: BTreeMap<OsString, OsString> = self.inherited.iter().filter(passes).cloned().collect();
        for (name, value) in &self.variables {
            match value {
                Some(value) => env.insert(name.into(), value.into()),
                None => env.remove(&OsString::from(name)),
            };
        }
        env.extend(more.iter().map(|(name, value)| (name.into(), value.into())));
        env.insert(os::MARK.into(), mark.into());
        env.into_iter().collect()
    }

    /// The agent itself, or one of its adapter's other commands.
    pub fn program(&self, mark: String, other: Option<&Command>) -> Program {
        let own = Command { exec: self.exec.clone(), args: self.args.clone(), env: BTreeMap::new() };
        let Command { exec, args, env } = other.unwrap_or(&own);
        Program {
            exec: exec.clone(),
            args: args.clone(),
            env: self.env(mark, env),
            cwd: self.workdir.clone(),
            sandbox: self.sandbox.clone(),
        }
    }

    fn inherited(&self, name: &str) -> Option<&str> {
        self.inherited.value(name)?.to_str()
    }

    pub fn set(&mut self, name: &str, value: &str) {
        self.variables.insert(name.into(), Some(value.into()));
    }

    fn hide(&mut self, hidden: impl Fn(&str, &str) -> bool) {
        let names = self.inherited.iter().filter_map(|(name, value)| Some((name.to_str()?, value.to_string_lossy())));
        self.variables.extend(names.filter(|(name, value)| hidden(name, value)).map(|(name, _)| (name.into(), None)));
    }
}

impl Supervisor {
    pub(super) fn set_hint(&self, key: &str, value: &str) -> String {
        format!("run `ostler agent config set {} {key} {value}`", self.name)
    }

    /// Works out the launch and writes the config files. Notes for the user are added to `notes`.
    pub(super) fn plan(
        &mut self,
        inherited: Arc<Env>,
        earlier: Option<&Plan>,
        notes: &mut Vec<String>,
    ) -> Result<Plan> {
        let mut secrets = Resolver::new(&inherited, &self.shared.state.secrets());
        let mut plan = Plan { inherited: inherited.clone(), ..Plan::default() };
        if self.is_engine() {
            // Each turn is planned for itself.
            return self.vault().map(|_| Plan { masks: secrets.into_masks(), ..plan });
        }
        let mut values = BTreeMap::new();
        for (key, value) in self.config.iter().filter(|(key, _)| !RESERVED.contains(key)) {
            values.insert(key.to_owned(), secrets.resolve(key, value)?);
        }
        if self.wants_meter() {
            self.plan_metering(&mut plan, earlier, &mut values, &mut secrets)?;
        } else if ["metering.api_key", "metering.route"].iter().any(|key| values.contains_key(*key)) {
            let error = Error::failed("a provider key is set, but this agent's calls do not go through the meter");
            return Err(error.hint("unset metering.api_key and metering.route, or use an engine-observed adapter"));
        } else if self.registration.origin == Origin::BuiltIn && self.account.is_held() {
            notes.push(
                "its calls do not go through the meter, so its budget holds only if it prints usage lines".into(),
            );
        }
        if let Some((key, why)) =
            self.registration.manifest.delivery.required.iter().find(|(key, _)| !values.contains_key(*key))
        {
            let hint = self.set_hint(key, if key == "metering.api_key" { "secret:NAME" } else { "VALUE" });
            return Err(Error::failed(format!("'{}' needs {key}: {why}", self.name)).hint(hint));
        }
        if self.registration.origin != Origin::Foreground {
            self.plan_command(&mut plan)?;
            self.plan_memory(&plan, &mut values, notes)?;
            self.deliver(&mut plan, &mut values, notes)?;
        }
        for (name, value) in values.iter().filter_map(|(key, value)| Some((key.strip_prefix(PASS_THROUGH)?, value))) {
            plan.set(name, value);
        }
        plan.mcp_servers =
            self.config.get("acp.mcp_servers").and_then(|text| mcp_servers(text).ok()).unwrap_or_default();
        for value in plan.mcp_servers.values_mut().flat_map(|server| server.env.values_mut()) {
            *value = secrets.resolve("acp.mcp_servers", value)?;
        }
        confine::show_named_files(&mut plan);
        self.connect_sandbox(&mut plan);
        plan.masks = secrets.into_masks();
        if let Some((prefix, _)) = plan.lanes.first().filter(|_| self.speaks_acp()) {
            self.status.session_prefix = Some(prefix.clone());
        }
        Ok(plan)
    }

    fn plan_command(&self, plan: &mut Plan) -> Result<()> {
        let manifest = &self.registration.manifest;
        let start = manifest.start.clone().unwrap_or_default();
        let acp = manifest.channel == Channel::Acp;
        plan.exec = self.config.get("acp.command").filter(|_| acp).map_or(start.exec, String::from);
        plan.args = self.config.words("acp.args").filter(|_| acp).unwrap_or(start.args);
        if plan.exec.is_empty() {
            let error = Error::failed(format!("the kind '{}' has no program to launch", manifest.kind));
            return Err(error.hint("register the agent with --manifest instead"));
        }
        files::create_dir(&self.home()).cannot("create the agent's home")?;
        let workspace = self.guest.as_ref().and_then(|guest| guest.visit.workspace());
        let workdir = workspace.or(self.config.get("workdir").map(Path::new));
        if let Some(missing) = workdir.filter(|folder| !folder.is_dir()) {
            return Err(Error::failed(format!("workdir {} is not a folder", missing.display())));
        }
        self.confine(plan, &self.home(), workdir.map(Path::to_path_buf))?;
        start.env.iter().for_each(|(name, value)| plan.set(name, value));
        Ok(())
    }
}
