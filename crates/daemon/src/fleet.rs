//! The registered agents.

use std::{collections::BTreeMap, sync::Arc};

use ostler_core::{
    Context, ErrorKind, Name, Result,
    config::Config,
    manifest::Manifest,
    status::{Origin, Registration, Status},
    text::nearest,
};
use ostler_ledger::{AgentId, Change, StoredAgent};
use ostler_process::{StateDir, files, os, service::Service, socket};
use parking_lot::Mutex;

use crate::{agent::Agent, shared::Shared};

const LAST_AGENT: &str = "last_agent";

pub struct Fleet {
    pub shared: Arc<Shared>,
    agents: Mutex<BTreeMap<Name, Agent>>,
    /// Held while a name is taken or given up. It holds the last agent id.
    registry: tokio::sync::Mutex<i64>,
}

pub fn has_keepers(state: &StateDir) -> bool {
    let mut stalls = std::fs::read_dir(state.stalls()).into_iter().flatten().flatten();
    stalls.any(|stall| matches!(socket::connect(&ostler_process::Stall(stall.path()).socket()), Ok(Some(_))))
}

impl Fleet {
    pub async fn open(service: Arc<Service>) -> Result<Arc<Self>> {
        let shared = Shared::open(service).await?;
        let stored = shared.ledger.lookup().agents(None)?;
        let load = |stored: StoredAgent| Ok((stored.name.clone(), Agent::load(&shared, stored)?));
        let agents = stored.into_iter().filter(|stored| !stored.removed).map(load).collect::<Result<_>>()?;
        if shared.service.held_meter_listener().is_some() {
            shared.serve_meter()?;
        }
        let registry = tokio::sync::Mutex::new(shared.ledger.lookup().setting(LAST_AGENT)?.unwrap_or(0));
        shared.ledger.push([Change::Expire]);
        let fleet = Arc::new(Self { shared, agents: Mutex::new(agents), registry });
        fleet.all().iter().for_each(|agent| agent.lock().restore_transcript());
        crate::alerts::start(&fleet)?;
        crate::tenure::notice_reboot(&fleet).map(|()| fleet)
    }

    pub fn all(&self) -> Vec<Agent> {
        self.agents.lock().values().cloned().collect()
    }

    pub fn get(&self, name: &Name) -> Result<Agent> {
        let agents = self.agents.lock();
        agents.get(name).cloned().ok_or_else(|| {
            let hint = nearest(name, agents.keys().map(|known| &**known)).map(|near| format!("did you mean '{near}'?"));
            let error = ErrorKind::NotFound.error(format!("there is no agent named '{name}'"));
            error.hint(hint.as_deref().unwrap_or("`ostler agent list` shows the agents"))
        })
    }

    /// An agent that was removed with its history kept, loaded so that it can be deleted.
    pub fn removed(&self, name: &Name) -> Result<Option<Agent>> {
        let stored = self.shared.ledger.lookup().agents(Some(name))?.pop();
        stored.filter(|stored| stored.removed).map(|stored| Agent::load(&self.shared, stored)).transpose()
    }

    /// Fails unless the name is or was an agent's, and its history is there.
    pub fn check_known(&self, name: Option<&Name>) -> Result<()> {
        match name {
            Some(name) if self.shared.ledger.lookup().agents(Some(name))?.is_empty() => self.get(name).map(drop),
            _ => Ok(()),
        }
    }

    /// A name that was removed but not deleted gets its config and history back.
    pub async fn register(&self, name: Name, origin: Origin, manifest: Manifest) -> Result<Agent> {
        let mut last_id = self.registry.lock().await;
        if self.agents.lock().contains_key(&name) {
            let error = ErrorKind::Usage.error(format!("an agent named '{name}' is already registered"));
            return Err(error.hint(format!("choose another name, or run `ostler agent remove {name}`")));
        }
        let ledger = &self.shared.ledger;
        ledger.flush().await?;
        files::create_dir(&self.shared.state.home(&name).join("logs")).cannot("create the agent's home")?;
        let registration = Registration { origin, manifest, config: Config::default(), memory: None };
        let earlier = ledger.lookup().agents(Some(&name))?.pop();
        let stored = match earlier {
            Some(earlier) => {
                let Registration { config, memory, .. } = earlier.registration;
                let Status { breaches, breach_day, delivered_files, sessions, session_prefix, store_revision, .. } =
                    earlier.status;
                let status = Status {
                    breaches,
                    breach_day,
                    delivered_files,
                    sessions,
                    session_prefix,
                    store_revision,
                    ..Status::default()
                };
                StoredAgent { registration: Registration { config, memory, ..registration }, status, ..earlier }
            }
            None => {
                *last_id += 1;
                let (id, status) = (AgentId(*last_id), Status::default());
                StoredAgent { id, name: name.clone(), removed: false, registration, status, sealed: None }
            }
        };
        ledger.push([
            Change::Setting(LAST_AGENT, (*last_id).into()),
            Change::Register { agent: stored.id, name: name.clone(), registration: stored.registration.clone().into() },
            Change::Status(stored.id, stored.status.clone().into()),
        ]);
        let agent = Agent::load(&self.shared, stored)?;
        self.agents.lock().insert(name, agent.clone());
        ledger.flush().await.map(|()| agent)
    }

    /// The agent must have stopped.
    pub async fn remove(&self, agent: &Agent, delete: bool) -> Result<()> {
        let _registry = self.registry.lock().await;
        if self.agents.lock().get(agent.name()).is_some_and(|current| !current.is(agent)) {
            return Err(ErrorKind::Conflict.error(format!("'{}' has just been registered again", agent.name())));
        }
        agent.lock().retire(delete)?;
        self.agents.lock().remove(agent.name());
        self.shared.ledger.flush().await?;
        let (state, name) = (&self.shared.state, agent.name());
        let folders =
            if delete { vec![state.home(name), state.stall(name).0] } else { vec![state.stall(name).protocols()] };
        let removal = tokio::task::spawn_blocking(move || folders.iter().try_for_each(|folder| files::remove(folder)));
        removal.await.cannot("delete the agent's files")?.cannot("delete the agent's files")
    }

    /// Whether this process is an agent, or descends from one.
    pub fn supervises(&self, pid: i32) -> bool {
        if os::mark_of(pid).is_some_and(|mark| self.shared.state.made_mark(&mark)) {
            return true;
        }
        let keepers: Vec<_> = self.agents.lock().values().filter_map(|agent| agent.peek().keeper()).collect();
        !keepers.is_empty() && os::lineage(pid).skip(1).any(|ancestor| keepers.contains(&ancestor))
    }
}
