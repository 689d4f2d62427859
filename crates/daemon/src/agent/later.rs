//! Work that a supervisor leaves for later, and the times at which it is due.

use std::time::Duration;

use jiff::Timestamp;
use tokio_util::task::AbortOnDropHandle;

use super::{Agent, Supervisor};

/// Dropping it cancels the work.
pub type Task = AbortOnDropHandle<()>;

impl Supervisor {
    /// Awaits `work`, then hands its result to `then` under the lock.
    pub(super) fn later<T>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
        then: impl FnOnce(&mut Self, T) + Send + 'static,
    ) -> Task {
        let this = self.this.clone();
        Task::new(tokio::spawn(async move {
            let done = work.await;
            if let Some(inner) = this.upgrade() {
                then(&mut Agent(inner).lock(), done);
            }
        }))
    }

    pub(super) fn at(&self, time: Timestamp, then: impl FnOnce(&mut Self) + Send + 'static) -> Task {
        self.later(tokio::time::sleep(until(time)), |this, ()| then(this))
    }
}

pub fn until(time: Timestamp) -> Duration {
    time.duration_since(Timestamp::now()).try_into().unwrap_or_default()
}

pub fn since(time: Timestamp) -> Duration {
    Timestamp::now().duration_since(time).try_into().unwrap_or_default()
}

pub fn from_now(wait: Duration) -> Timestamp {
    Timestamp::now().saturating_add(wait).unwrap_or(Timestamp::MAX)
}
