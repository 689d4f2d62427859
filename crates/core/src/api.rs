//! The daemon's API. A connection carries JSON lines: one request in, then [`Frame`]s out.

use std::{collections::BTreeMap, path::PathBuf};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use crate::env::{Env, secret_in};
use crate::{
    Error, Name,
    budget::Breach,
    documents::{Instance, LogStream, MemoryKind, Outcome, Version},
    engine::Entry,
    lifecycle::State,
    manifest::Support,
    status::RunId,
    store,
    turn::Ask,
    usage::Totals,
    words,
};

pub const LARGEST_REQUEST: usize = 32 << 20;

/// Each variant's comment names its reply. "Streams" means items before the reply.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// [`Detail`]
    Register {
        name: Name,
        adapter: Adapter,
    },
    /// Streams a [`Report`] for each agent. No names means every agent that the verb applies to.
    Act {
        names: Vec<Name>,
        verb: Verb,
    },
    /// Streams lists of `turn::Update`, takes `turn::Reaction`s meanwhile, and replies with a `turn::Outcome`.
    Ask {
        name: Name,
        ask: Ask,
        env: Env,
    },
    /// About the agent's identity and sealed store.
    Store {
        name: Name,
        request: store::Request,
    },
    /// `Fleet`
    List,
    /// [`Detail`]
    Show {
        name: Name,
    },
    /// Notes for the user. No value unsets the key.
    SetConfig {
        name: Name,
        key: String,
        value: Option<String>,
    },
    /// `ConfigEntries`. With an environment, secrets are resolved and shown.
    GetConfig {
        name: Name,
        key: Option<String>,
        reveal: Option<Env>,
    },
    /// `Memory`
    AttachMemory {
        name: Name,
        kind: MemoryKind,
    },
    DetachMemory {
        name: Name,
    },
    /// Streams [`LogPage`]s.
    Logs {
        name: Name,
        query: LogQuery,
    },
    /// Streams lists of `Numbered<Event>`.
    Events {
        after: u64,
        agent: Option<Name>,
        follow: bool,
    },
    /// As `Logs`, but a follow lasts until the agent is removed.
    WatchLogs {
        name: Name,
        query: LogQuery,
    },
    /// Streams lists of `Numbered<Event>` without usage: the agent's newest, and then new ones.
    WatchHistory {
        name: Name,
        tail: u32,
    },
    /// `web::WebLink`. It holds a token, so it is never one of [`Request::only_reads`].
    OpenWeb(crate::web::WebOrder),
    /// Whether the port was open.
    CloseWeb,
    /// `Calls`
    Calls(CallQuery),
    /// `report::SpendReport`
    Report(crate::report::ReportQuery),
    /// Streams `watch::FleetUpdate`s: the whole fleet, and with `follow` then what changes.
    Watch {
        follow: bool,
    },
    /// A list of names, each with a `watch::Load`: one for every process tree that an agent has.
    Loads,
    Alert(crate::alert::AlertOrder),
    /// `retention::Retention`
    GetRetention,
    /// `retention::Retention`
    SetRetention(crate::retention::Keep),
    /// No value removes the secret.
    SetSecret {
        name: String,
        value: Option<String>,
    },
    /// A list of names.
    ListSecrets,
    /// No route removes it.
    SetRoute {
        name: Name,
        route: Option<Route>,
    },
    /// [`Routes`]
    ListRoutes,
    /// No reply: it goes before another request, on the same connection.
    Database(crate::pool::Database),
    /// `pool::Pools`, with that pool alone.
    ChangePool {
        name: crate::pool::PoolName,
        change: crate::pool::PoolChange,
    },
    /// `pool::Pools`: all of them, or the one named.
    ListPools {
        name: Option<crate::pool::PoolName>,
    },
    /// [`Foreground`]. The run lasts until `EndForeground`, or until the caller exits.
    BeginForeground(ForegroundOrder),
    /// Nothing, once the command should be ended.
    WatchForeground {
        name: Name,
        run: RunId,
    },
    /// [`Receipt`]
    EndForeground {
        name: Name,
        run: RunId,
        failure: Option<String>,
    },
    /// [`DaemonStatus`]
    Status,
    Shutdown {
        keep_agents: bool,
    },
    /// `blueprint::Survey`
    Survey {
        name: Name,
    },
    /// Gives an agent the key and sealed store in this folder. A new name is registered as the store's engines.
    Furnish {
        name: Name,
        folder: PathBuf,
    },
    /// How many agents had a run open. They are stopped, and the next daemon starts them.
    Suspend {
        grace: std::time::Duration,
    },
    /// Whether no other program was waiting to take over. The daemon exits once `program` has.
    HandOver {
        program: PathBuf,
    },
}

impl Request {
    /// Whether a supervised process may ask this. It may look, and no more.
    pub fn only_reads(&self) -> bool {
        matches!(
            self,
            Self::List
                | Self::Show { .. }
                | Self::GetConfig { reveal: None, .. }
                | Self::Logs { .. }
                | Self::Events { .. }
                | Self::WatchLogs { .. }
                | Self::WatchHistory { .. }
                | Self::Calls(_)
                | Self::Report(_)
                | Self::Watch { .. }
                | Self::Loads
                | Self::GetRetention
                | Self::ListSecrets
                | Self::ListRoutes
                | Self::ListPools { .. }
                | Self::Status
                | Self::Survey { .. }
        ) || matches!(self, Self::Store { request, .. } if request.only_reads())
    }

    /// Whether asking twice does no more than asking once.
    pub fn is_repeatable(&self) -> bool {
        self.only_reads()
            || matches!(
                self,
                Self::Ask { ask: Ask { rejoin: Some(_), .. }, .. }
                    | Self::SetConfig { .. }
                    | Self::GetConfig { .. }
                    | Self::AttachMemory { .. }
                    | Self::DetachMemory { .. }
                    | Self::OpenWeb(_)
                    | Self::CloseWeb
                    | Self::WatchForeground { .. }
                    | Self::EndForeground { .. }
                    | Self::Shutdown { .. }
                    | Self::Suspend { .. }
                    | Self::HandOver { .. }
            )
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Frame<Item, Reply> {
    Item(Item),
    Reply(Reply),
    Error(Error),
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Adapter {
    Kind(String),
    /// An absolute path to `adapter.toml` or its folder.
    Manifest(PathBuf),
    Engine(Box<Entry>, store::Whereabouts),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verb {
    Start { env: Env },
    Stop { timeout_secs: u64 },
    Restart { env: Env, timeout_secs: u64 },
    Pause,
    Resume,
    Drain { timeout_ms: Option<u64> },
    Send { text: String },
    Remove { delete: bool, force: bool },
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Report {
    pub name: Name,
    pub result: Result<Acted, Error>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Acted {
    pub state: State,
    pub notes: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Detail {
    pub instance: Instance,
    pub pause: Support,
    pub interaction: Support,
    #[serde(default)]
    pub takes_turns: bool,
    /// In the answer to a registration: the name had config and history already.
    pub restored: bool,
    #[serde(default)]
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LogQuery {
    pub tail: Option<usize>,
    pub since: Option<Timestamp>,
    pub follow: bool,
    /// The log of this caller's own process, in place of the agent's.
    pub caller: Option<Name>,
    /// Where an earlier answer broke off.
    pub after: Option<[u64; 2]>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct LogPage {
    pub lines: Vec<LogRecord>,
    pub end: [u64; 2],
}

/// Microseconds since the epoch, the stream, and the text.
#[derive(Debug, Serialize, Deserialize)]
pub struct LogRecord(pub i64, pub LogStream, pub String);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CallQuery {
    pub agent: Option<Name>,
    pub model: Option<String>,
    pub outcome: Option<Outcome>,
    pub since: Option<Timestamp>,
    /// Only the newest this many.
    pub limit: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Route {
    pub url: String,
    /// A `secret:NAME` reference.
    pub key: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Routes {
    pub schema_version: Version<1>,
    pub routes: BTreeMap<Name, Route>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ForegroundOrder {
    pub name: Name,
    /// If the name is in use, a number may be added to it.
    pub any_name: bool,
    /// Config for this run only.
    pub config: Vec<(String, String)>,
    pub env: Env,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Foreground {
    pub name: Name,
    pub run: RunId,
    pub env: Env,
    /// What `env` marks the command's processes with.
    pub mark: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Receipt {
    pub models: Vec<(String, Totals)>,
    /// Every request that reached the meter, free and refused ones too.
    pub requests: u64,
    /// A call that the command walked away from is still being read, and is not in `models` yet.
    pub unsettled: bool,
    pub breach: Option<Breach>,
    /// Limits that were passed under `warn`.
    pub passed: Vec<Breach>,
    /// Why the latest call that was refused for another reason was refused.
    pub refusal: Option<String>,
}

words! {
    #[derive(Default)]
    pub enum DaemonState {
        Running = "running",
        #[default]
        Stopped = "stopped",
    }
}

#[serde_with::skip_serializing_none]
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct DaemonStatus {
    pub schema_version: Version<1>,
    pub state: DaemonState,
    pub state_dir: PathBuf,
    pub pid: Option<u32>,
    pub launcher_pid: Option<u32>,
    pub version: Option<String>,
    pub meter_port: Option<u16>,
    pub agents: Option<usize>,
    pub live_agents: Option<usize>,
    pub build: Option<String>,
    /// That of the newest event.
    pub cursor: Option<u64>,
}
