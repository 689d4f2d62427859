//! A guest is a copy of an ACP agent, run for one caller or one rollout.
//!
//! It has a supervisor like any agent, with a home, a keeper and a lane of its own, but no place in the fleet. It spends
//! from its host's run. A host may lock its guests, and a guest never locks its host.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use ostler_core::{
    ErrorKind, Name, Result,
    event::Cause,
    status::{Registration, RunId, Status, Visit},
    turn::Outcome,
};
use ostler_ledger::{Change, GuestChange, StoredGuest};
use ostler_meter::Account;
use ostler_process::{Stall, files};
use ostler_turn::Turn;

use super::{Seat, door::seat_key};
use crate::agent::{Agent, Inner, Supervisor, Task};

const STOP_WINDOW: Duration = Duration::from_secs(2);
/// Past this, a guest forgets the sessions that its host no longer has.
const MANY_SESSIONS: usize = 9000;

pub struct Guest {
    pub key: Arc<str>,
    pub visit: Visit,
    pub stall: Stall,
    pub run: RunId,
    /// The agent that this is a copy of, whose policy holds.
    pub original: Weak<Inner>,
    /// Present between turns.
    idle: Option<Task>,
}

impl Guest {
    /// A guest's state has a table of its own, and its events are nobody's news.
    pub fn redirect(&self, account: &Account, change: Change) -> Option<Change> {
        let change = match change {
            Change::Register { registration, .. } => GuestChange::Register(self.visit.clone(), registration),
            Change::Status(_, status) => GuestChange::Status(status),
            Change::Seal(_, sealed) => GuestChange::Seal(sealed),
            Change::Delete(_) => GuestChange::Delete,
            Change::Event(..) => return None,
            other => return Some(other),
        };
        Some(Change::Guest(account.id, self.key.clone(), change))
    }
}

impl Supervisor {
    fn take_in(&mut self, stored: StoredGuest, account: Arc<Account>, original: Weak<Inner>) -> Agent {
        let StoredGuest { key, visit, registration, status, sealed } = stored;
        let (key, stall) = (Arc::<str>::from(&*key), self.stall().guest(&key));
        let guest = Guest { key: key.clone(), visit, stall, run: status.run, original, idle: None };
        let guest = Agent::new(&self.shared, self.name.clone(), registration, status, account, Some(guest));
        guest.lock().adopt(sealed);
        guest.lock().restore_transcript();
        self.hosting.guests.insert(key, guest.clone());
        guest
    }

    /// Counts what the guests of an earlier daemon used, and ends them: their askers have lost their connections.
    pub(in crate::agent) fn adopt_guests(&mut self) -> Result<()> {
        let guests = self.shared.ledger.lookup().guests(self.account.id, None)?;
        let is_unfinished = |status: &Status| status.run_is_open() || !status.unwritten.is_empty();
        for stored in guests.into_iter().filter(|it| is_unfinished(&it.status) || it.visit.workspace().is_some()) {
            let account = match &stored.visit {
                Visit::Caller(alias) => self.caller_account(alias).ok(),
                Visit::Rollout(_) => None,
            };
            let account = account.map_or_else(|| self.account.share(None, &self.shared.ledger.lookup()), Ok)?;
            self.take_in(stored, account, self.this.clone());
        }
        self.stop_guests();
        Ok(())
    }

    pub(super) fn stop_guests(&mut self) {
        for (key, guest) in &self.hosting.guests {
            let _ = guest.lock().stop(STOP_WINDOW, Cause::command("stop"), None);
            let (host, key) = (self.agent(), key.clone());
            self.hosting.leaving.spawn(async move { host.send_away(&key).await });
        }
    }

    pub(super) fn stop_guest_of(&self, caller: &Name) {
        for guest in self.hosting.guests.values().filter(|guest| guest.peek().account.caller() == Some(caller)) {
            let _ = guest.lock().stop(STOP_WINDOW, Cause::command("stop"), None);
        }
    }

    /// The key of the seat in which a caller's own process runs.
    pub fn guest_key(&self, caller: &Name) -> Result<String> {
        if !self.speaks_acp() {
            let error = ErrorKind::Unsupported.error(format!("'{}' has no process for each caller", self.name));
            return Err(error.hint("leave out --caller: all of its output is in one log"));
        }
        let vault = self.has_vault().then(|| self.vault()).transpose()?;
        let peer = vault.as_ref().and_then(|vault| vault.store.peers.get(caller));
        let peer = peer.ok_or_else(|| ErrorKind::NotFound.error(format!("there is no peer named '{caller}'")))?;
        Ok(seat_key(&peer.fingerprint.parse()?))
    }

    pub fn guest_at(&self, key: &str) -> Option<Agent> {
        self.hosting.guests.get(key).cloned()
    }

    /// Guests are frozen and thawed with their host.
    pub(in crate::agent) fn hold_guests(&mut self) {
        let frozen = self.status.spawn.frozen;
        if std::mem::replace(&mut self.hosting.guests_frozen, frozen) != frozen {
            for mut guest in self.hosting.guests.values().map(Agent::lock) {
                guest.status.spawn.frozen = frozen;
                guest.hold();
            }
        }
    }

    /// The seat's guest, with the config that its original has now.
    fn guest_for(&mut self, seat: &Seat, visit: Visit, registration: Registration, original: &Agent) -> Result<Agent> {
        let guest = match self.hosting.guests.get(&seat.key).cloned() {
            Some(guest) => guest,
            None => {
                let earlier = self.shared.ledger.lookup().guests(self.account.id, Some(&seat.key))?.pop();
                let (status, sealed) = earlier.map_or((Status::default(), None), |it| (it.status, it.sealed));
                let (key, registration) = (seat.key.to_string(), registration.clone());
                let stored = StoredGuest { key, visit, registration, status, sealed };
                self.take_in(stored, seat.account.clone(), Arc::downgrade(&original.0))
            }
        };
        let mut this = guest.lock();
        if let Some(guest) = &mut this.guest {
            (guest.run, guest.idle) = (seat.run, None);
        }
        if this.status.sessions.len() > MANY_SESSIONS {
            this.status.sessions.retain(|name, _| !matches!(self.load_session(&seat.key, name), Ok(None)));
        }
        this.registration = registration;
        this.save_registration();
        drop(this);
        self.make_room();
        Ok(guest)
    }

    /// Ends idle guests while there are more processes than turns may run at once.
    fn make_room(&self) {
        let is_up = |guest: &&Agent| guest.peek().status.run_is_open() && guest.peek().status.spawn.stop.is_none();
        let up: Vec<_> = self.hosting.guests.values().filter(is_up).collect();
        let idle = up.iter().filter(|it| it.peek().guest.as_ref().is_some_and(|guest| guest.idle.is_some()));
        for guest in idle.take((up.len() + 1).saturating_sub(self.most_turns())) {
            let _ = guest.lock().stop(STOP_WINDOW, Cause::command("stop"), None);
        }
    }

    fn rest(&mut self) {
        let time = Duration::from_secs(self.config.parsed("serve.idle_secs").unwrap_or(300));
        let end = |this: &mut Self, ()| drop(this.stop(STOP_WINDOW, Cause::command("stop"), None));
        let idle = self.later(tokio::time::sleep(time), end);
        if let Some(guest) = &mut self.guest {
            guest.idle = Some(idle);
        }
    }
}

impl Agent {
    /// A guest takes one turn at a time, whatever the session.
    pub(in crate::agent) async fn guest_turn(&self, mut turn: Turn, host: &Self, seat: &Seat) -> Result<Outcome> {
        let _admission = host.wait_in_line(seat, "", &mut turn).await?;
        let is_renamed = |guest: &Agent| !Arc::ptr_eq(&guest.peek().account, &seat.account);
        if host.peek().hosting.guests.get(&seat.key).is_some_and(is_renamed) {
            host.send_away(&seat.key).await;
            host.lock().hosting.guests.remove(&seat.key);
        }
        let mut registration = self.peek().registration.clone();
        registration.config.set("restart.policy", "never")?;
        let visit = seat.visit.clone().expect("only visitors have guests");
        let guest = host.lock().guest_for(seat, visit, registration, self)?;
        let outcome = guest.acp_turn(turn, seat.inherited.clone()).await;
        guest.lock().rest();
        outcome
    }

    /// Stops a guest, if there is one with this key. Nothing is kept of a rollout's.
    pub(in crate::agent) async fn send_away(&self, key: &str) {
        let Some(guest) = self.peek().hosting.guests.get(key).cloned() else { return };
        let _ = guest.lock().stop(STOP_WINDOW, Cause::command("stop"), None);
        guest.wait_until(|this| (!this.status.run_is_open()).then_some(())).await;
        if guest.peek().guest.as_ref().is_some_and(|guest| guest.visit.workspace().is_some()) {
            self.lock().hosting.guests.remove(key);
            let _ = guest.lock().retire(true);
            let folder = guest.peek().stall().0;
            let _ = tokio::task::spawn_blocking(move || files::remove(&folder)).await;
        }
    }
}
