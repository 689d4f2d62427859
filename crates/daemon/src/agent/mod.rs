//! One agent's supervisor: a state machine that never waits.
//!
//! Whatever must wait runs as a task and then re-enters through [`Agent::lock`].

mod acp;
mod blueprint;
mod checks;
mod comeback;
mod drain;
mod ending;
mod enforce;
mod engine;
mod foreground;
mod guard;
mod history;
mod hosting;
mod ingest;
mod later;
mod launch;
mod link;
mod pause;
mod plan;
mod policy;
mod pool;
mod settings;
mod store;
mod turn;
mod verbs;
mod view;

use std::{
    ops::Deref,
    path::PathBuf,
    sync::{Arc, Weak},
};

pub use blueprint::furnish;
use jiff::Timestamp;
use later::{Task, from_now, since, until};
use ostler_core::{
    Error, ErrorKind, Name, Result,
    config::Config,
    documents::Version,
    event::{Cause, Event, Transition},
    lifecycle::Trigger,
    status::{ProcessId, Registration, Status},
};
use ostler_ledger::{Change, StoredAgent, Ticket};
use ostler_meter::{Account, Terms};
use ostler_process::{
    Stall,
    journal::{Tag, Writer},
};
use parking_lot::RwLock;
use tokio::sync::watch;

use crate::shared::Shared;

#[derive(Clone)]
pub struct Agent(Arc<Inner>);

struct Inner {
    name: Name,
    /// Only the daemon's one thread takes it, so it is never waited for: finding it taken is a bug, and panics.
    supervisor: RwLock<Supervisor>,
    changed: watch::Sender<()>,
    history: tokio::sync::Mutex<history::Files>,
    /// Held while the sealed store is being changed.
    editing: tokio::sync::Mutex<()>,
}

pub struct Supervisor {
    shared: Arc<Shared>,
    this: Weak<Inner>,
    name: Name,
    registration: Registration,
    /// The user's config over the adapter's defaults.
    config: Config,
    status: Status,
    account: Arc<Account>,
    /// Present while the run is open.
    run: Option<launch::Run>,
    /// Present while the state is live.
    live: Option<link::Live>,
    retired: bool,
    hosting: hosting::Hosting,
    /// Present if this is a copy of an agent, run for a caller or a rollout.
    guest: Option<hosting::Guest>,
    sealed: store::Opened,
    /// An engine's harness, as it last passed its check.
    harness: Option<Arc<ostler_harness::Harness>>,

    saved: Status,
    unsaved: Vec<Change>,
    /// The ticket of the latest save.
    ticket: Ticket,
    /// Events have been saved that the files in the home may lack.
    history_behind: bool,
    notes: Option<Writer>,
    housekeeping: Option<Task>,
}

impl Agent {
    pub fn load(shared: &Arc<Shared>, stored: StoredAgent) -> Result<Self> {
        let StoredAgent { id, name, registration, status, sealed, .. } = stored;
        let config = registration.config.over(&registration.manifest.delivery.defaults);
        let account = Arc::new(Account::load(id, &status, Terms::of(&config), &shared.ledger.lookup())?);
        pool::join(shared, &account, &config)?;
        let agent = Self::new(shared, name, registration, status, account, None);
        agent.lock().adopt(sealed);
        agent.lock().adopt_guests()?;
        agent.settle_soon();
        Ok(agent)
    }

    fn new(
        shared: &Arc<Shared>,
        name: Name,
        registration: Registration,
        status: Status,
        account: Arc<Account>,
        guest: Option<hosting::Guest>,
    ) -> Self {
        Self(Arc::new_cyclic(|this| Inner {
            name: name.clone(),
            changed: watch::Sender::new(()),
            history: tokio::sync::Mutex::new(history::Files::new(shared.state.home(&name), account.id)),
            editing: Default::default(),
            supervisor: RwLock::new(Supervisor {
                shared: shared.clone(),
                this: this.clone(),
                name,
                config: registration.config.over(&registration.manifest.delivery.defaults),
                registration,
                history_behind: status.spawn.id != 0 && guest.is_none(),
                saved: status.clone(),
                status,
                account,
                run: None,
                live: None,
                retired: false,
                hosting: Default::default(),
                guest,
                sealed: Default::default(),
                harness: None,
                unsaved: Vec::new(),
                ticket: 0,
                notes: None,
                housekeeping: None,
            }),
        }))
    }

    pub fn name(&self) -> &Name {
        &self.0.name
    }

    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub fn peek(&self) -> impl Deref<Target = Supervisor> {
        self.0.supervisor.try_read().expect("the supervisor is not being changed")
    }

    pub async fn calls_settled(&self) {
        let account = self.peek().account.clone();
        account.quiet().await;
    }

    /// Marked changed whenever the agent's state or log may have.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.0.changed.subscribe()
    }

    pub async fn wait_until<T>(&self, condition: impl Fn(&Supervisor) -> Option<T>) -> T {
        let mut changes = self.changes();
        loop {
            if let Some(found) = condition(&self.peek()) {
                return found;
            }
            let _ = changes.changed().await;
        }
    }
}

impl Supervisor {
    pub fn status(&self) -> &Status {
        &self.status
    }

    pub fn keeper(&self) -> Option<ProcessId> {
        self.status.spawn.keeper.clone().filter(|_| self.status.state.is_live())
    }

    pub fn stall(&self) -> Stall {
        self.guest.as_ref().map_or_else(|| self.shared.state.stall(&self.name), |guest| guest.stall.clone())
    }

    fn agent(&self) -> Agent {
        Agent(self.this.upgrade().expect("a supervisor is reached only through its agent"))
    }

    fn home(&self) -> PathBuf {
        self.guest.as_ref().map_or_else(|| self.shared.state.home(&self.name), |guest| guest.stall.guest_home())
    }

    /// A line of Ostler's own in the agent's log.
    fn note(&mut self, text: &str) {
        let masked = self.mask(text);
        self.notes().push(Tag::Own, masked.split('\n').map(str::as_bytes));
    }

    fn notes(&mut self) -> &mut Writer {
        let notes =
            self.notes.take().unwrap_or_else(|| Writer::new(self.stall().notes(), Some(self.config.log_size())));
        self.notes.insert(notes)
    }

    fn mask(&self, text: &str) -> String {
        self.run.as_ref().map_or_else(|| text.into(), |run| run.masker.mask_str(text))
    }

    fn check(&self, trigger: Trigger, verb: &str) -> Result<()> {
        if self.retired {
            return Err(ErrorKind::NotFound.error(format!("'{}' has been removed", self.name)));
        }
        self.status.state.after(trigger).map(drop).ok_or_else(|| self.wrong_state(verb))
    }

    fn wrong_state(&self, verb: &str) -> Error {
        ErrorKind::Conflict.error(format!("cannot {verb} '{}': it is {}", self.name, self.status.state))
    }

    /// Does nothing if the trigger does not apply in the present state.
    fn transition(&mut self, trigger: Trigger, cause: Cause) {
        let prior_state = self.status.state;
        let Some(new_state) = prior_state.after(trigger) else { return };
        self.status.state = new_state;
        self.status.failed_cause = cause.detail().filter(|_| trigger == Trigger::Fail);
        self.note(&format!("engine: {prior_state} -> {new_state}"));
        if let Some(detail) = cause.detail().filter(|_| !matches!(cause, Cause::BudgetExceeded(_))) {
            self.note(&format!("engine: {detail}"));
        }
        let (instance, at) = (self.name.clone(), Timestamp::now());
        self.emit(Event::Transition(Transition {
            schema_version: Version,
            instance,
            prior_state,
            new_state,
            cause,
            at,
        }));
    }

    fn emit(&mut self, event: Event) {
        self.unsaved.push(Change::Event(self.account.id, event.into()));
    }
}
