//! Sends one rule's alerts, one at a time, until each is taken.

use std::{sync::Arc, time::Duration};

use ostler_core::{Name, Result, alert::Alert};
use ostler_ledger::{AlertChange, Change};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::receiver::Address;
use crate::shared::Shared;

const LONGEST_WAIT: Duration = Duration::from_secs(60);
/// After this many failures in a row, another alert gets a turn: the receiver may refuse just this one.
const TRIES_IN_A_TURN: u32 = 3;

pub struct Courier {
    shared: Arc<Shared>,
    rule: Name,
    sealed: Vec<u8>,
    problem: Mutex<Option<String>>,
    /// There is a new alert in the ledger.
    pub queued: Notify,
    /// The receiver has passed a test, so there is no need to wait.
    pub revived: Notify,
}

impl Courier {
    pub fn new(shared: Arc<Shared>, rule: Name, sealed: Vec<u8>) -> Self {
        let (problem, queued, revived) = Default::default();
        Self { shared, rule, sealed, problem, queued, revived }
    }

    pub fn problem(&self) -> Option<String> {
        self.problem.lock().clone()
    }

    pub async fn deliver(&self, alert: &Alert) -> Result<()> {
        let address = self.shared.sealer.unseal::<Address>("the alert's receiver", &self.sealed);
        let delivered = match address.map_err(|error| error.hint("add the alert again")) {
            Ok(address) => address.deliver(alert, &self.shared.state).await,
            Err(error) => Err(error),
        };
        *self.problem.lock() = delivered.as_ref().err().map(ToString::to_string);
        delivered
    }

    pub async fn run(self: Arc<Self>) {
        let mut failures = 0;
        loop {
            failures = if self.send_next(failures).await.is_ok() { 0 } else { failures + 1 };
            if failures > 0 {
                let wait = Duration::from_secs(2u64.saturating_pow(failures - 1)).min(LONGEST_WAIT);
                let _ = tokio::time::timeout(wait, self.revived.notified()).await;
            }
        }
    }

    async fn send_next(&self, failures: u32) -> Result<()> {
        let ledger = &self.shared.ledger;
        ledger.flush().await?;
        let next = ledger.lookup().next_alert(&self.rule)?;
        let Some((place, alert)) = next else {
            self.queued.notified().await;
            return Ok(());
        };
        let delivered = self.deliver(&alert).await;
        let change = match delivered {
            Ok(()) => AlertChange::Delivered(place),
            Err(_) if (failures + 1).is_multiple_of(TRIES_IN_A_TURN) => AlertChange::Defer(place),
            Err(_) => return delivered,
        };
        ledger.push([Change::Alert(self.rule.clone(), change)]);
        delivered
    }
}
