//! What is sealed under an agent's key, and the requests that read and change it.

use std::{collections::BTreeMap, num::NonZeroU32, path::PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Name,
    budget::Limit,
    documents::{Usage, Version},
    engine::Entry,
    env::Env,
    policy::{Query, Rule},
    turn::TurnUsage,
};

/// A stored format: fields may only be added.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Store {
    /// Grows with each change. The ledger has it too, so an older copy of the store is noticed.
    pub revision: u64,
    pub engines: BTreeMap<Name, SealedEngine>,
    pub peers: BTreeMap<Name, Peer>,
    pub rules: Vec<Rule>,
    pub routes: BTreeMap<Name, ApiRoute>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SealedEngine {
    pub entry: Entry,
    /// The SHA-256 of each file that it runs, in hex.
    pub digests: BTreeMap<PathBuf, String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Peer {
    pub fingerprint: String,
    pub url: Option<String>,
    pub limits: Vec<Limit>,
    /// Turns and API requests in any minute.
    pub rate: Option<NonZeroU32>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ApiRoute {
    pub upstream: String,
    pub methods: Vec<String>,
    pub headers: BTreeMap<String, String>,
}

impl ApiRoute {
    /// Splits a header's value before its last word, which may be a reference, as in `Bearer secret:NAME`.
    pub fn split_value(value: &str) -> (&str, &str) {
        value.split_at(value.rfind(' ').map_or(0, |space| space + 1))
    }
}

/// A relative path in an entry is taken from `folder`, and a bare program name from the `PATH` in `env`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Whereabouts {
    pub folder: PathBuf,
    pub env: Env,
}

/// Each variant's comment names its reply.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// [`Contents`], with secrets hidden unless `plaintext`.
    Read { plaintext: bool },
    /// Notes for the user.
    Change(Box<Edit>),
    /// [`Identity`]
    Identity { with_key: bool },
    /// Gives the agent a new key and an empty store.
    Reset,
    /// `policy::Decision`
    Explain(Query),
    /// Streams the reply's text, and ends with [`Called`].
    Call { peer: Name, message: String, session: Option<String>, engine: Option<Name> },
}

impl Request {
    pub fn only_reads(&self) -> bool {
        matches!(self, Self::Read { plaintext: false } | Self::Identity { with_key: false } | Self::Explain(_))
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Edit {
    /// Adds or replaces an engine.
    AddEngine {
        engine: Name,
        entry: Box<Entry>,
        at: Whereabouts,
    },
    /// Changes one field, or with no value removes it.
    SetEngine {
        engine: Name,
        field: String,
        value: Option<String>,
        at: Whereabouts,
    },
    /// Accepts an engine's files as they are now.
    SealEngine {
        engine: Name,
        at: Whereabouts,
    },
    RemoveEngine(Name),
    AddPeer {
        alias: Name,
        fingerprint: String,
        url: Option<String>,
    },
    /// Sets these limits and keeps the others, unless it clears them first.
    LimitPeer {
        alias: Name,
        clear: bool,
        limits: Vec<Limit>,
        rate: Option<NonZeroU32>,
    },
    RemovePeer(Name),
    AddRule(Rule),
    /// Removes the rules that equal any of these.
    RemoveRules(Vec<Rule>),
    AddRoute(Name, ApiRoute),
    RemoveRoute(Name),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Contents {
    pub engines: Vec<EngineView>,
    pub peers: Vec<PeerView>,
    pub rules: Vec<Rule>,
    pub routes: BTreeMap<Name, ApiRoute>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct EngineView {
    pub name: Name,
    /// False if one of its files has changed since.
    pub sealed: bool,
    pub mission: Option<String>,
    #[serde(flatten)]
    pub engine: SealedEngine,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct PeerView {
    pub alias: Name,
    #[serde(flatten)]
    pub peer: Peer,
    /// What the agent has spent for this caller.
    pub usage: Usage,
}

#[serde_with::skip_serializing_none]
#[derive(Debug, Serialize, Deserialize)]
pub struct Identity {
    pub schema_version: Version<1>,
    pub instance: Name,
    pub fingerprint: String,
    pub certificate: String,
    pub key: Option<String>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Called {
    pub session: String,
    pub task: String,
    pub stop_reason: Option<String>,
    /// As the peer reports it.
    pub usage: Option<TurnUsage>,
}
