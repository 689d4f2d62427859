//! Putting a harness into a project, and taking it out again.

mod host;
mod plan;
mod record;
mod slot;
mod workspace;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use ostler_core::{Context, Error, ErrorKind, Result};
use serde::Serialize;

use crate::{Harness, manifest};
pub use host::Host;
use plan::Plan;
use record::Deployed;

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
}

impl Options {
    pub fn new(program: impl Into<String>) -> Self {
        Self { program: program.into(), python: None, tool_seconds: TOOL_SECONDS, force: false, dry_run: false }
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
    let notes: Vec<_> = hosts.iter().flat_map(|host| host.notes(harness, exists)).collect();
    let wants =
        all.iter().flat_map(|&host| host.wants(harness, options, exists).into_iter().map(move |want| (host, want)));
    let wants = wants.collect();
    plan.notes = notes;
    let deployed =
        Deployed { version: template.version.clone(), hash: harness.tree.hash(), hosts: all, pieces: Vec::new() };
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
