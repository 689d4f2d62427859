//! Putting a harness into a project, and taking it out again.

mod host;
mod plan;
mod record;
mod slot;
#[cfg(test)]
mod tests;
mod workspace;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use ostler_core::{Context, Error, ErrorKind, Result, api::Env};
use ostler_process::sandbox::find_program;
use serde::Serialize;

use crate::{Harness, manifest};
pub use host::Host;
use plan::Plan;
use record::{Deployed, RECORD};

pub const TOOL_SECONDS: u64 = 60;

#[derive(Clone, Debug)]
pub struct Options {
    /// How a host starts Ostler, for the tools.
    pub program: String,
    pub python: Option<String>,
    pub tool_seconds: u64,
    /// Replaces or removes what was deployed and has since been edited, keeping a copy.
    pub force: bool,
    pub dry_run: bool,
    /// The registered agent that this is for.
    pub agent: Option<String>,
}

impl Options {
    pub fn new(program: impl Into<String>) -> Self {
        Self {
            program: program.into(),
            python: None,
            tool_seconds: TOOL_SECONDS,
            force: false,
            dry_run: false,
            agent: None,
        }
    }
}

ostler_core::words! {
    pub enum Action {
        Create = "create",
        Update = "update",
        Remove = "remove",
    }
}

#[derive(Debug, Serialize)]
pub struct Change {
    pub action: Action,
    pub path: String,
}

#[derive(Debug, Serialize)]
pub struct Outcome {
    pub id: String,
    /// All that it is now deployed for.
    pub hosts: BTreeSet<Host>,
    pub dry_run: bool,
    pub changes: Vec<Change>,
    pub notes: Vec<String>,
}

/// How a host can start this program: by its bare name, which holds on other machines, if that leads here.
/// A program that embeds Ostler, or whose file has been replaced, needs the command on `PATH`.
pub fn program(env: &Env) -> Result<String> {
    let is_ostler = |own: &PathBuf| own.file_name().is_some_and(|name| name.to_string_lossy().starts_with("ostler"));
    let own = std::env::current_exe().and_then(|own| own.canonicalize()).ok().filter(is_ostler);
    match (own, find_program("ostler", env).and_then(|found| found.canonicalize().ok())) {
        (Some(own), found) if found.as_ref() != Some(&own) => Ok(own.display().to_string()),
        (_, Some(_)) => Ok("ostler".into()),
        (_, None) => Err(Error::failed("the harness's tools need the `ostler` command").hint("put it on PATH")),
    }
}

pub fn has_record(workspace: &Path) -> bool {
    workspace.join(RECORD).exists()
}

/// The harnesses with tools that are deployed in a workspace.
pub fn copies(workspace: &Path) -> Result<Vec<Harness>> {
    let ids = deployed(workspace)?.into_keys().filter(|id| manifest::is_name(id, "-"));
    ids.map(|id| workspace.join(copy_of(&id))).filter(|copy| copy.is_dir()).map(|copy| Harness::read(&copy)).collect()
}

/// Where a harness with tools is copied to, in a workspace.
fn copy_of(id: &str) -> String {
    format!(".ostler/harnesses/{id}")
}

/// A host may be started in a folder below the workspace.
pub fn find_copy(start: &Path, id: &str) -> Result<PathBuf> {
    let copies = start.ancestors().filter(|_| manifest::is_name(id, "-")).map(|folder| folder.join(copy_of(id)));
    copies.into_iter().find(|copy| copy.is_dir()).ok_or_else(|| {
        let missing =
            ErrorKind::NotFound.error(format!("no harness '{id}' with tools is deployed at {}", start.display()));
        missing.hint("deploy it with `ostler harness deploy`")
    })
}

/// The hosts that each harness in the workspace is deployed for, by its id.
pub fn deployed(workspace: &Path) -> Result<BTreeMap<String, BTreeSet<Host>>> {
    Ok(Plan::open(workspace)?.record.harnesses.into_iter().map(|(id, deployed)| (id, deployed.hosts)).collect())
}

/// Deploys for `hosts`, and brings up to date the hosts that it is deployed for already. The harness is not checked.
pub fn deploy(harness: &Harness, workspace: &Path, hosts: &[Host], options: &Options) -> Result<Outcome> {
    let absolute = std::path::absolute(workspace).cannot("find the workspace")?;
    let nearest = absolute.ancestors().find_map(|folder| folder.canonicalize().ok());
    if nearest.is_some_and(|folder| folder.starts_with(&harness.folder)) {
        let inside = format!("the workspace {} is inside the harness", workspace.display());
        return Err(Error::failed(inside).hint("keep the harness in a folder of its own, which may be in the project"));
    }
    if !options.dry_run {
        fs_err::create_dir_all(workspace).cannot("create the workspace")?;
    }
    let mut plan = Plan::open(workspace)?;
    let template = &harness.manifest.template;
    let earlier = plan.record.harnesses.get(&template.id).into_iter().flat_map(|deployed| &deployed.hosts);
    let all: BTreeSet<_> = earlier.chain(hosts).copied().collect();
    let exists = |path: &str| plan.workspace.exists(path);
    let notes: Vec<_> = hosts.iter().flat_map(|host| host.notes(harness, options.agent.is_none(), exists)).collect();
    let wants =
        all.iter().flat_map(|&host| host.wants(harness, options, exists).into_iter().map(move |want| (host, want)));
    let wants = wants.collect();
    plan.notes = notes;
    let deployed = Deployed {
        version: template.version.clone(),
        hash: harness.tree.hash(),
        agent: options.agent.clone(),
        hosts: all,
        pieces: Vec::new(),
    };
    plan.place(&template.id, deployed, wants, options.force);
    plan.finish(&template.id, options.dry_run)
}

/// Removes a harness for `hosts`, or for every host if none is named.
pub fn undeploy(id: &str, workspace: &Path, hosts: &[Host], options: &Options) -> Result<Outcome> {
    let mut plan = Plan::open(workspace)?;
    let stays = |host: &Host| !hosts.is_empty() && !hosts.contains(host);
    let Some(mut deployed) =
        plan.record.harnesses.get(id).filter(|deployed| !deployed.hosts.iter().all(stays)).cloned()
    else {
        let which = if hosts.is_empty() { "" } else { " for that host" };
        return Err(ErrorKind::NotFound.error(format!("'{id}' is not deployed in {}{which}", workspace.display())));
    };
    deployed.hosts.retain(stays);
    deployed.pieces.iter_mut().for_each(|piece| piece.hosts.retain(stays));
    deployed.pieces.retain(|piece| !piece.hosts.is_empty());
    plan.place(id, deployed, Vec::new(), options.force);
    plan.finish(id, options.dry_run)
}

/// Makes `harness` the only one that is deployed for `options.agent`. Returns a line for each thing worth knowing.
pub fn replace(harness: Option<&Harness>, workspace: &Path, hosts: &[Host], options: &Options) -> Result<Vec<String>> {
    let (template, mut notes) = (harness.map(|harness| &harness.manifest.template), Vec::new());
    let recorded = Plan::open(workspace)?.record.harnesses;
    for (id, _) in
        recorded.iter().filter(|(id, old)| old.agent == options.agent && template.is_none_or(|new| new.id != **id))
    {
        notes.extend(undeploy(id, workspace, &[], options)?.notes);
        notes.push(format!("removed {id}"));
    }
    if let Some((harness, template)) = harness.zip(template) {
        let outcome = deploy(harness, workspace, hosts, options)?;
        if !outcome.changes.is_empty() {
            notes.push(format!("deployed {} {} ({})", template.id, template.version, &harness.tree.hash()[..12]));
            notes.extend(outcome.notes);
        }
    }
    Ok(notes)
}
