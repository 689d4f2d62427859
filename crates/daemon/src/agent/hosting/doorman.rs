//! The agent as its door sees it: its card, its callers' turns and tasks, and what they are told.

use std::sync::Weak;

use ostler_core::{
    Error, ErrorKind, Name, Result,
    engine::{DEFAULT_ENGINE, Fault},
    policy::Action,
    status::Visit,
    turn::{Ask, Outcome, Reaction, Update},
};
use ostler_door::{Admitted, ApiRoute, Card, Host, Pin, Refusal};
use ostler_ledger::Shelf;
use ostler_turn::Asker;
use parking_lot::Mutex;
use tokio::{
    sync::{mpsc, watch},
    time::Instant,
};
use tokio_util::sync::CancellationToken;

use super::door::{MINUTE, seat_key, unavailable};
use crate::agent::{Agent, Inner, Supervisor};

/// Anyone can make keys, so only this many unpaired ones are recorded in a minute.
const MOST_STRANGERS: u32 = 60;
const KEPT_TASKS: u32 = 1000;

pub struct Doorman {
    agent: Weak<Inner>,
    changes: watch::Receiver<()>,
    /// When this minute began, and how many unpaired keys it has seen.
    strangers: Mutex<(Instant, u32)>,
}

/// What a remote caller may know of a failure. The owner's log has the rest.
fn for_caller(error: &Error, stop_reason: &str) -> Error {
    error.kind.error(match (stop_reason.parse::<Fault>(), error.kind) {
        (Ok(fault), _) => fault.summary(),
        (_, ErrorKind::Usage) if error.hint.is_none() => &error.message,
        (_, ErrorKind::Budget) => "a budget is used up",
        (_, ErrorKind::Conflict) => "the agent was stopped or paused",
        _ if stop_reason == "policy" => "policy does not allow the model that the agent asked for",
        _ => "the agent could not take the turn",
    })
}

impl Supervisor {
    fn tasks(&self, pin: &Pin) -> Shelf {
        Shelf { agent: self.account.id, kind: "task", owner: seat_key(pin), kept: Some(KEPT_TASKS) }
    }
}

impl Doorman {
    pub fn new(agent: Weak<Inner>, changes: watch::Receiver<()>) -> Self {
        Self { agent, changes, strangers: Mutex::new((Instant::now(), 0)) }
    }

    fn agent(&self) -> Result<Agent, Refusal> {
        self.agent.upgrade().map(Agent).ok_or_else(unavailable)
    }
}

impl Host for Doorman {
    fn caller(&self, pin: &Pin) -> Option<Name> {
        let agent = self.agent().ok()?;
        let (this, mut strangers) = (agent.peek(), self.strangers.lock());
        let record = |decision| {
            *strangers =
                if strangers.0.elapsed() < MINUTE { (strangers.0, strangers.1 + 1) } else { (Instant::now(), 1) };
            if strangers.1 <= MOST_STRANGERS {
                this.audit(&pin.to_string(), None, decision);
            }
        };
        this.alias(pin).map_err(record).ok()
    }

    fn changes(&self) -> watch::Receiver<()> {
        let mut changes = self.changes.clone();
        changes.mark_unchanged();
        changes
    }

    fn card(&self, caller: &Pin) -> Card {
        let Ok(agent) = self.agent() else {
            return Card { name: String::new(), description: String::new(), engines: vec![] };
        };
        let choices = Some(agent.peek()).filter(|this| this.is_engine()).map(|this| this.choices()).unwrap_or_default();
        let engines = choices.iter().map(Name::to_string).filter(|it| self.may_ask(caller, Some(it), false).is_ok());
        let described = agent.peek().config.get("serve.description").map(String::from);
        let description = described.unwrap_or_else(|| format!("The agent {}, served by Ostler", agent.name()));
        Card { name: agent.name().to_string(), description, engines: engines.collect() }
    }

    fn may_ask(&self, caller: &Pin, engine: Option<&str>, audit: bool) -> Result<(), Refusal> {
        self.agent()?.lock().let_in(caller, (Action::Ask, engine.unwrap_or(DEFAULT_ENGINE)), audit, |_, _| Ok(()))
    }

    fn may_reach(&self, caller: &Pin, route: &str) -> bool {
        self.agent().is_ok_and(|it| it.lock().let_in(caller, (Action::Api, route), false, |_, _| Ok(())).is_ok())
    }

    fn admit(
        &self,
        caller: &Pin,
        engine: Option<&str>,
        session: Option<&str>,
        message: &str,
    ) -> Result<Admitted, Refusal> {
        self.agent()?.lock().admit(caller, engine, session, message)
    }

    async fn take_turn(
        &self,
        caller: &Pin,
        admitted: &Admitted,
        message: String,
        text: mpsc::Sender<String>,
        cancel: CancellationToken,
    ) -> Result<Outcome> {
        let agent = self.agent().map_err(|refusal| Error::failed(refusal.message))?;
        let alias = agent.peek().alias(caller).map_err(|_| Error::failed("policy does not allow this"))?;
        let engine = admitted.engine.as_deref().map(str::parse).transpose()?;
        let ask = Ask { session: admitted.session.clone(), message, engine, ..Ask::default() };
        let (turn, Asker { mut updates, reactions }) = ostler_turn::begin(ask);
        let taken = async {
            let seat = agent.lock().seat(Some((seat_key(caller).into(), Visit::Caller(alias.clone()))))?;
            agent.visitors_turn(turn, &agent, &seat).await
        };
        let tell = async {
            while let Some(batch) = updates.recv().await {
                for update in batch {
                    // Tool activity and notes may hold paths.
                    if let Update::Text(piece) = update {
                        let _ = text.send(piece).await;
                    }
                }
            }
        };
        let listen = async {
            cancel.cancelled().await;
            let _ = reactions.send(Reaction::Cancel);
            std::future::pending().await
        };
        let (outcome, ()) = tokio::select! {
            done = async { tokio::join!(biased; taken, tell) } => done,
            never = listen => never,
        };
        let _ = agent.lock().save_breaches(&alias);
        let hide = |error: Error, stop_reason: &str| {
            agent.lock().note(&format!("engine: a turn for {alias} failed: {error}"));
            for_caller(&error, stop_reason)
        };
        match outcome {
            Ok(outcome) => {
                Ok(Outcome { cut_short: outcome.cut_short.map(|it| hide(it, &outcome.stop_reason)), ..outcome })
            }
            Err(_) if cancel.is_cancelled() => Ok(Outcome::cancelled()),
            Err(error) => Err(hide(error, "")),
        }
    }

    fn api_route(&self, caller: &Pin, route: &str) -> Result<ApiRoute, Refusal> {
        self.agent()?.lock().admit_to_route(caller, route)
    }

    fn save_task(&self, caller: &Pin, id: &str, task: Vec<u8>) {
        if let Ok(agent) = self.agent() {
            let this = agent.peek();
            let _ = this.put_record(this.tasks(caller), id, &task);
        }
    }

    async fn commit(&self) {
        if let Ok(ledger) = self.agent().map(|agent| agent.peek().shared.ledger.clone()) {
            // What cannot be written stays queued, and the door admits no more until it has been.
            let _ = ledger.flush().await;
        }
    }

    async fn load_task(&self, caller: &Pin, id: &str) -> Option<Vec<u8>> {
        let agent = self.agent().ok()?;
        let this = agent.peek();
        this.record(&this.tasks(caller), id).ok()?
    }

    async fn list_tasks(&self, caller: &Pin) -> Vec<Vec<u8>> {
        let Ok(agent) = self.agent() else { return Vec::new() };
        let (vault, shelf, ledger) = {
            let this = agent.peek();
            (this.vault(), this.tasks(caller), this.shared.ledger.clone())
        };
        self.commit().await;
        let summaries = ledger.query(move |reader| {
            let vault = vault?;
            reader.records(&shelf, |name, sealed| {
                let task = vault.open_record(&shelf, name, sealed).unwrap_or_default();
                task.split_inclusive(|&byte| byte == b'\n').next().unwrap_or_default().to_vec()
            })
        });
        summaries.await.unwrap_or_default()
    }
}
