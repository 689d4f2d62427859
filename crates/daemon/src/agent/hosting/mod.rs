//! What an agent needs to take turns for more than one asker: seats, queues, its callers' accounts, and its door.

mod door;
mod doorman;
mod guest;
mod processes;
mod sessions;

use std::{
    collections::{HashMap, VecDeque},
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::{Arc, Weak},
};

pub use guest::Guest;
use ostler_core::{
    Context, Error, ErrorKind, Name, Result,
    api::Env,
    budget::{Action, Budget, Limit},
    lifecycle::State,
    policy::OWNER,
    status::{RunId, Visit},
};
use ostler_ledger::Shelf;
use ostler_meter::{Account, Target, Terms, Upstream};
use ostler_process::Stall;
use ostler_turn::Turn;
pub use sessions::new_session;
use tokio::{
    sync::{Mutex, OwnedMutexGuard, OwnedSemaphorePermit, Semaphore, watch},
    time::Instant,
};
use tokio_util::{
    sync::CancellationToken,
    task::{TaskTracker, task_tracker::TaskTrackerToken},
};

use super::{Agent, Supervisor, Task, turn::sleep_until};

pub struct Hosting {
    door: Option<(SocketAddr, Task)>,
    /// Why the door could not be opened again after a restart of the daemon.
    pub trouble: Option<String>,
    pub draining: bool,
    /// Cancelled when the run closes.
    ending: CancellationToken,
    /// Turns that have a seat. It is closed from the start, so waiting on it ends whenever it is empty.
    pub turns: TaskTracker,
    /// The door and the guests, on their way out.
    pub leaving: TaskTracker,
    slots: Arc<Semaphore>,
    callers: HashMap<Name, Caller>,
    /// The queue of each session that has a turn in it, by seat and name.
    floors: HashMap<(Arc<str>, String), Weak<Mutex<()>>>,
    guests: HashMap<Arc<str>, Agent>,
    guests_frozen: bool,
    jobs: Vec<ostler_process::job::Control>,
    /// Providers lately used, so that turns share their connections.
    upstreams: VecDeque<(Target, Arc<Upstream>)>,
    store_changed: watch::Sender<()>,
}

struct Caller {
    account: Arc<Account>,
    /// Half of the agent's slots, so that one caller cannot shut the others out.
    slots: Arc<Semaphore>,
    /// When its requests of the last minute came.
    recent: VecDeque<Instant>,
}

/// Whose turn it is, and who pays.
pub struct Seat {
    pub key: Arc<str>,
    /// `None` for the owner.
    pub visit: Option<Visit>,
    pub account: Arc<Account>,
    pub run: RunId,
    pub inherited: Arc<Env>,
    pub stall: Stall,
    pub home: PathBuf,
    pub ending: CancellationToken,
    pub(super) slots: Vec<Arc<Semaphore>>,
    pub(super) _counted: TaskTrackerToken,
}

/// The right to run a turn now.
pub struct Admission {
    _floor: OwnedMutexGuard<()>,
    _slots: Vec<OwnedSemaphorePermit>,
}

impl Seat {
    pub fn workspace(&self) -> Option<&Path> {
        self.visit.as_ref()?.workspace()
    }
}

impl Default for Hosting {
    fn default() -> Self {
        let (door, trouble, draining, ending, callers, floors, guests, guests_frozen, upstreams, store_changed) =
            Default::default();
        let [turns, leaving] = [(); 2].map(|()| TaskTracker::new());
        let _ = (turns.close(), leaving.close());
        let slots = Arc::new(Semaphore::new(0));
        #[rustfmt::skip]
        let hosting = Self {
            door, trouble, draining, ending, turns, leaving, slots, callers, floors, guests, guests_frozen, upstreams,
            store_changed, jobs: Vec::new(),
        };
        hosting
    }
}

impl Hosting {
    pub fn address(&self) -> Option<SocketAddr> {
        self.door.as_ref().map(|(address, _)| *address)
    }

    pub fn upstream(&mut self, target: Target) -> Result<Arc<Upstream>> {
        if let Some((_, upstream)) = self.upstreams.iter().find(|(known, _)| *known == target) {
            return Ok(upstream.clone());
        }
        let upstream = Upstream::new(target.clone())?;
        self.upstreams.push_front((target, upstream.clone()));
        self.upstreams.truncate(16);
        Ok(upstream)
    }
}

impl Supervisor {
    fn most_turns(&self) -> usize {
        self.config.parsed("turns.parallel").unwrap_or(32)
    }

    pub(super) fn open_hosting(&mut self) {
        let most = self.most_turns();
        self.hosting.slots = Arc::new(Semaphore::new(most));
        self.hosting.callers.values_mut().for_each(|it| it.slots = Arc::new(Semaphore::new(most.div_ceil(2))));
    }

    pub(super) fn close_hosting(&mut self) {
        let hosting = &mut self.hosting;
        std::mem::take(&mut hosting.ending).cancel();
        (hosting.door, hosting.trouble, hosting.draining) = (None, None, false);
        self.status.door = None;
        hosting.upstreams.clear();
        self.stop_guests();
    }

    /// The terms of a share of this agent's spending. A guest that reaches one of `limits` is stopped.
    pub(super) fn terms_with(&self, limits: Vec<Limit>) -> Terms {
        Terms { budget: Budget { limits, action: Action::Stop }, ..Terms::of(&self.config) }
    }

    /// Brings the callers' accounts and open connections in line with the store and the config.
    pub(super) fn store_changed(&mut self) {
        if let Some(vault) = (!self.hosting.callers.is_empty()).then(|| self.vault().ok()).flatten() {
            for (alias, caller) in &self.hosting.callers {
                match vault.store.peers.get(alias) {
                    Some(peer) => caller.account.set_terms(self.terms_with(peer.limits.clone())),
                    None => self.stop_guest_of(alias),
                }
            }
        }
        self.hosting.store_changed.send_replace(());
    }

    fn caller(&mut self, alias: &Name) -> Result<&mut Caller> {
        if !self.hosting.callers.contains_key(alias) {
            let limits = self.vault()?.store.peers.get(alias).map(|peer| peer.limits.clone());
            let account = self.account.share(Some(alias.clone()), &self.shared.ledger.lookup())?;
            if let Some(stored) = self.record(&self.breaches(), alias)? {
                let (breaches, day): (Vec<_>, _) =
                    serde_json::from_slice(&stored).cannot("read the caller's limits")?;
                account.restore(&breaches, day);
            }
            account.set_terms(self.terms_with(limits.unwrap_or_default()));
            let slots = Arc::new(Semaphore::new(self.most_turns().div_ceil(2)));
            self.hosting.callers.insert(alias.clone(), Caller { account, slots, recent: VecDeque::new() });
        }
        Ok(self.hosting.callers.get_mut(alias).expect("it has just been put there"))
    }

    fn breaches(&self) -> Shelf {
        Shelf { agent: self.account.id, kind: "breaches", owner: OWNER.into(), kept: None }
    }

    /// A limit that refused a call stays used up, though the spend is just under it.
    fn save_breaches(&mut self, alias: &Name) -> Result<()> {
        let standing = self.caller_account(alias)?.standing();
        if standing.breaches.is_empty() {
            return Ok(());
        }
        let stored = serde_json::json!([standing.breaches, standing.day.date]).to_string();
        self.put_record(self.breaches(), alias, stored.as_bytes())
    }

    pub(super) fn caller_account(&mut self, alias: &Name) -> Result<Arc<Account>> {
        Ok(self.caller(alias)?.account.clone())
    }

    /// An ACP agent's own process may be starting again meanwhile: its callers have theirs.
    pub(super) fn check_open(&self) -> Result<()> {
        match self.status.state {
            _ if self.hosting.draining => Err(ErrorKind::Conflict.error(format!("'{}' is being drained", self.name))),
            State::Paused | State::Stopping => Err(self.wrong_state("ask")),
            _ => self.run.as_ref().map(drop).ok_or_else(|| self.wrong_state("ask")),
        }
    }

    /// A seat in the open run, for a visitor with this key or else for the owner.
    pub(super) fn seat(&mut self, visitor: Option<(Arc<str>, Visit)>) -> Result<Seat> {
        self.check_open()?;
        let (key, visit) = visitor.map_or((OWNER.into(), None), |(key, visit)| (key, Some(visit)));
        let (stall, all) = (self.stall().guest(&key), self.hosting.slots.clone());
        let (account, home, slots) = match &visit {
            None => (self.account.clone(), self.home(), vec![all]),
            Some(Visit::Caller(alias)) => {
                let caller = self.caller(alias)?;
                (caller.account.clone(), stall.guest_home(), vec![caller.slots.clone(), all])
            }
            // The trainer chooses how many run at once.
            Some(Visit::Rollout(_)) => {
                (self.account.share(None, &self.shared.ledger.lookup())?, stall.guest_home(), vec![])
            }
        };
        let inherited = self.run.as_ref().map(|run| run.plan.inherited.clone()).unwrap_or_default();
        let (run, ending, _counted) = (self.status.run, self.hosting.ending.clone(), self.hosting.turns.token());
        Ok(Seat { key, visit, account, run, inherited, stall, home, ending, slots, _counted })
    }

    fn floor_of(&mut self, seat: &Seat, session: &str) -> Arc<Mutex<()>> {
        let floors = &mut self.hosting.floors;
        floors.retain(|_, floor| floor.strong_count() > 0);
        let known = floors.entry((seat.key.clone(), session.into())).or_default();
        let floor = known.upgrade().unwrap_or_default();
        *known = Arc::downgrade(&floor);
        floor
    }
}

impl Agent {
    /// Waits behind the earlier turns of `session`, and then for a slot. The place in line is taken at the first poll.
    pub(super) async fn wait_in_line(&self, seat: &Seat, session: &str, turn: &mut Turn) -> Result<Admission> {
        let floor = self.lock().floor_of(seat, session);
        let admission = async {
            let (_floor, mut _slots) = (floor.lock_owned().await, Vec::new());
            for slots in &seat.slots {
                _slots.extend(slots.clone().acquire_owned().await);
            }
            Admission { _floor, _slots }
        };
        tokio::select! {
            biased;
            () = seat.ending.cancelled() => Err(ErrorKind::Conflict.error(format!("'{}' was stopped", self.name()))),
            _ = turn.reactions.recv() => Err(Error::failed("the turn was cancelled before it began")),
            admission = admission => match (seat.account.standing().barred_by(), self.peek()) {
                (Some(breach), this) => Err(this.over_budget("ask", &breach).at_a_limit()),
                (None, this) if this.status.state == State::Paused && seat.workspace().is_none() => Err(this.wrong_state("ask")),
                _ => Ok(admission),
            },
            () = sleep_until(turn.deadline) => Err(ErrorKind::TimedOut.error("the turn could not begin in time")),
        }
    }

    /// Returns once the turns, guests and door of a closed run have gone.
    pub(super) async fn emptied(&self) {
        let trackers = {
            let this = self.peek();
            (!this.status.run_is_open()).then(|| [this.hosting.turns.clone(), this.hosting.leaving.clone()])
        };
        for tracker in trackers.into_iter().flatten() {
            tracker.wait().await;
        }
    }
}
