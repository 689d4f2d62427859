//! What the door needs from the agent behind it.

use std::time::Duration;

use ostler_core::{Name, Result, turn::Outcome};
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;

use crate::Pin;

/// The message is safe to show to a remote caller.
#[derive(Clone, Debug)]
pub struct Refusal {
    pub kind: RefusalKind,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RefusalKind {
    Forbidden,
    UnknownSession,
    Invalid,
    TooMany { retry_after: Duration },
    Budget,
    Unavailable,
}

impl RefusalKind {
    pub fn refusal(self, message: impl Into<String>) -> Refusal {
        Refusal { kind: self, message: message.into() }
    }
}

#[derive(Clone, Debug)]
pub struct Card {
    pub name: String,
    pub description: String,
    /// Each becomes a skill, chosen by `engine` in the metadata of a message or request.
    pub engines: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct Admitted {
    pub session: String,
    pub engine: Option<String>,
}

#[derive(Clone)]
pub struct ApiRoute {
    pub upstream: String,
    pub methods: Vec<String>,
    pub headers: Vec<(String, String)>,
}

pub trait Host: Send + Sync + 'static {
    /// The alias of a paired key. Asked once the caller has proved the key, on every request, and after each change.
    fn caller(&self, pin: &Pin) -> Option<Name>;

    /// Fires when peers or policy change.
    fn changes(&self) -> watch::Receiver<()>;

    fn card(&self, caller: &Pin) -> Card;

    /// Policy alone. A turn in progress is cancelled once this says [`RefusalKind::Forbidden`].
    fn may_ask(&self, caller: &Pin, engine: Option<&str>, audit: bool) -> Result<(), Refusal>;

    /// Policy alone, for API replies in progress.
    fn may_reach(&self, caller: &Pin, route: &str) -> bool;

    /// Policy, rate and budget. Makes the session's id if there is none, and refuses one that is not this caller's.
    fn admit(
        &self,
        caller: &Pin,
        engine: Option<&str>,
        session: Option<&str>,
        message: &str,
    ) -> Result<Admitted, Refusal>;

    /// Its errors are shown to the caller, and the `stop_reason` of a turn cut short is its failure code.
    /// Turns of one session run in the order of their first poll.
    fn take_turn(
        &self,
        caller: &Pin,
        admitted: &Admitted,
        message: String,
        text: mpsc::Sender<String>,
        cancel: CancellationToken,
    ) -> impl Future<Output = Result<Outcome>> + Send;

    /// Policy and rate.
    fn api_route(&self, caller: &Pin, route: &str) -> Result<ApiRoute, Refusal>;

    /// Called as a task begins and as it ends. The first line of `task` is a short summary.
    fn save_task(&self, caller: &Pin, id: &str, task: Vec<u8>);

    /// Returns once what has been saved would survive a kill. Called before a caller is told of it.
    fn commit(&self) -> impl Future<Output = ()> + Send;

    /// Sees every earlier [`Self::save_task`].
    fn load_task(&self, caller: &Pin, id: &str) -> impl Future<Output = Option<Vec<u8>>> + Send;

    /// In any order. The first line of each task is enough.
    fn list_tasks(&self, caller: &Pin) -> impl Future<Output = Vec<Vec<u8>>> + Send;
}
