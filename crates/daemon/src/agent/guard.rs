//! The lock on a supervisor. Releasing it queues the status for the ledger, with the usage and events that led to it.

use std::ops::{Deref, DerefMut};

use ostler_ledger::Change;
use ostler_process::journal::Writer;
use parking_lot::RwLockWriteGuard;

use super::{Agent, Supervisor};

pub struct Guard<'a> {
    supervisor: RwLockWriteGuard<'a, Supervisor>,
    agent: &'a Agent,
}

impl Agent {
    pub fn lock(&self) -> Guard<'_> {
        Guard { supervisor: self.0.supervisor.try_write().expect("the supervisor is not in use"), agent: self }
    }
}

impl Deref for Guard<'_> {
    type Target = Supervisor;

    fn deref(&self) -> &Supervisor {
        &self.supervisor
    }
}

impl DerefMut for Guard<'_> {
    fn deref_mut(&mut self) -> &mut Supervisor {
        &mut self.supervisor
    }
}

impl Drop for Guard<'_> {
    fn drop(&mut self) {
        let this = &mut *self.supervisor;
        if this.status != this.saved {
            this.saved = this.status.clone();
            this.unsaved.push(Change::Status(this.account.id, this.status.clone().into()));
        }
        if let Some(guest) = &this.guest {
            this.unsaved = this.unsaved.drain(..).filter_map(|change| guest.redirect(&this.account, change)).collect();
        }
        if this.unsaved.iter().any(|change| matches!(change, Change::Event(..))) {
            this.history_behind = true;
            self.agent.settle_soon();
        }
        if !this.unsaved.is_empty() {
            this.ticket = this.shared.ledger.push(std::mem::take(&mut this.unsaved));
        }
        if this.notes.as_ref().is_some_and(|notes| !notes.is_flushed()) {
            // On a full disk the notes stay queued, and housekeeping brings us back here.
            let _ = this.notes.as_mut().map(Writer::flush);
            this.keep_house();
        }
        self.agent.0.changed.send_replace(());
    }
}
