use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
};

use ostler_core::{documents::Outcome, status::RunId, usage::Totals};
use ostler_ledger::CallRecord;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::upstream::Upstream;
use crate::Account;

/// Says why a model may not be used. A call whose model cannot be read is asked about with an empty name.
pub type Gate = Box<dyn Fn(&str) -> Result<(), String> + Send + Sync>;

/// One address on the meter: whose calls arrive there, and where they go.
pub struct Lane {
    pub(super) account: Arc<Account>,
    pub(super) run: RunId,
    pub(super) upstream: Arc<Upstream>,
    pub(super) gate: Option<Gate>,
    pub(super) spent: Mutex<Totals>,
    pub(super) exchanges: watch::Sender<usize>,
    pub(super) requests: AtomicU64,
    pub(super) refused: AtomicU64,
    pub(super) setbacks: Mutex<Setbacks>,
    pub(super) refusal: Mutex<Option<String>>,
}

/// How many of a lane's calls have not had their full answer.
#[derive(Clone, Copy, Default)]
pub struct Setbacks {
    /// Refused at a limit, or cut off at a lowered cap.
    pub curtailed: u64,
    pub unpriced: u64,
    /// Refused because they could not be metered, or their pool could not be drawn on.
    pub unmeterable: u64,
    /// Turned away by the lane's gate.
    pub forbidden: u64,
    /// The provider answered with an error, or could not be reached.
    pub failed: u64,
    /// The provider's status for the latest of those, if it answered.
    pub failed_with: Option<u16>,
    /// How many of those have come since a call last succeeded.
    pub failing: u64,
}

impl Setbacks {
    pub(super) fn note(&mut self, call: &CallRecord) {
        self.curtailed += u64::from(call.lowered_cap.is_some_and(|cap| call.tokens.output >= cap));
        match call.outcome {
            Outcome::ProviderError | Outcome::Unreachable => {
                (self.failed, self.failing, self.failed_with) = (self.failed + 1, self.failing + 1, call.status);
            }
            Outcome::Ok => self.failing = 0,
            Outcome::Interrupted | Outcome::Lost | Outcome::Refused | Outcome::Unmetered => {}
        }
    }

    /// What the provider did with the latest failed call, and the config to check.
    pub fn last_failure(&self) -> (String, &'static str) {
        match self.failed_with {
            Some(status @ (401 | 403)) => (format!("answered {status}"), "metering.api_key"),
            Some(status) => (format!("answered {status}"), "model and metering.upstream_base_url"),
            None => ("could not be reached".into(), "metering.upstream_base_url"),
        }
    }
}

impl Lane {
    pub fn new(account: Arc<Account>, run: RunId, upstream: Arc<Upstream>, gate: Option<Gate>) -> Arc<Self> {
        let (spent, exchanges, requests, refused, setbacks, refusal) = Default::default();
        Arc::new(Self { account, run, upstream, gate, spent, exchanges, requests, refused, setbacks, refusal })
    }

    pub fn spent(&self) -> Totals {
        *self.spent.lock()
    }

    /// Waits until this lane's calls are settled and their answers delivered.
    pub async fn quiet(&self) {
        let _ = self.exchanges.subscribe().wait_for(|&open| open == 0).await;
    }

    pub fn requests(&self) -> u64 {
        self.requests.load(Ordering::Relaxed)
    }

    pub fn setbacks(&self) -> Setbacks {
        *self.setbacks.lock()
    }

    /// Why a call was last refused, for a reason other than a used-up limit.
    pub fn refusal(&self) -> Option<String> {
        self.refusal.lock().clone()
    }
}
