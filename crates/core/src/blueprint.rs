//! What it takes to set an agent up again somewhere else.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use serde::{Deserialize, Serialize};

use crate::{
    Name,
    api::Route,
    documents::{MemoryKind, Version},
};

/// A stored format, which `ostler kube render` writes: fields may only be added.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Blueprint {
    pub schema_version: Version<1>,
    pub name: Name,
    pub adapter: Source,
    pub config: BTreeMap<String, String>,
    pub memory: Option<MemoryKind>,
    pub routes: BTreeMap<Name, Route>,
    /// The names of the secrets that it refers to.
    pub secrets: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    Kind(Name),
    /// The `adapter.toml` beside the blueprint.
    Manifest,
    /// Those in the agent's sealed store.
    Engines,
}

/// An agent's blueprint, and what it needs of the machine.
#[derive(Debug, Serialize, Deserialize)]
pub struct Survey {
    /// A variable that was set to a secret itself refers to a secret of its own name here.
    pub blueprint: Blueprint,
    /// Those variables.
    pub inline_secrets: BTreeSet<String>,
    /// The text of `adapter.toml`, or why it cannot be copied.
    pub manifest: Option<Result<String, crate::Error>>,
    /// The first config key that holds a secret which no reference can stand for.
    pub leak: Option<String>,
    /// What it runs: paths, or names to find on `PATH`.
    pub programs: BTreeSet<String>,
    /// How to install them.
    pub install: Option<String>,
    /// Other files and folders that it names.
    pub paths: BTreeSet<PathBuf>,
    pub is_sandboxed: bool,
    /// The files of its key and its sealed store, if it has them.
    pub identity: Vec<PathBuf>,
}
