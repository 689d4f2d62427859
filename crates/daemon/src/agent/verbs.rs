//! The lifecycle commands. Each returns when its work is done, and goes on if its caller leaves.

use std::{sync::Arc, time::Duration};

use ostler_core::{
    Error, ErrorKind, Result,
    api::{Acted, Env, Verb},
    event::Cause,
    lifecycle::{STOP_WINDOW, State},
    manifest::Support,
    status::{Origin, Registration},
    text::excerpt,
    turn::LARGEST_MESSAGE,
};
use ostler_process::{
    journal::{Reader, Tag},
    protocol::Order,
};
use tokio::time::timeout;

use super::{Agent, pause::COMMAND_TIME};
use crate::fleet::Fleet;

/// How long after KILL an end must be confirmed.
const CONFIRMATION: Duration = Duration::from_secs(6);
const SEND_TIME: Duration = Duration::from_secs(5);

impl Agent {
    /// Whether `--all` includes this agent.
    pub fn suits(&self, verb: &Verb) -> bool {
        let this = self.peek();
        let (state, manifest) = (this.status.state, &this.registration.manifest);
        let launchable = manifest.start.is_some() || this.is_engine() || this.config.get("acp.command").is_some();
        match verb {
            Verb::Start { .. } => launchable && !state.is_live(),
            Verb::Restart { .. } => launchable && this.status.run_is_open(),
            Verb::Stop { .. } => this.status.run_is_open(),
            Verb::Pause | Verb::Drain { .. } => launchable && state == State::Running,
            Verb::Send { .. } => {
                launchable && state == State::Running && manifest.interaction.here() != Support::Unsupported
            }
            Verb::Resume => state == State::Paused,
            Verb::Remove { .. } => true,
        }
    }

    /// `env` is that of the verb, shared between all the agents that it starts.
    pub async fn act(&self, fleet: &Fleet, verb: &Verb, env: Arc<Env>) -> Result<Acted> {
        let stop = |seconds| self.stop(Duration::from_secs(seconds), Cause::command("stop"), None);
        let notes = match verb {
            Verb::Start { .. } => self.start(env).await,
            Verb::Stop { timeout_secs } => stop(*timeout_secs).await,
            Verb::Restart { timeout_secs, .. } => {
                self.check_launchable()?;
                if self.peek().status.run_is_open() {
                    stop(*timeout_secs).await?;
                }
                self.start(env).await
            }
            Verb::Pause => self.pause(COMMAND_TIME).await,
            Verb::Resume => self.resume().await,
            Verb::Drain { timeout_ms } => self.drain(*timeout_ms).await,
            Verb::Send { text } => self.send(text).await,
            Verb::Remove { delete, force } => self.remove(fleet, *delete, *force).await,
        };
        let (state, settled) = (self.peek().status.state, self.settle());
        let settled = settled.await;
        let notes = notes?;
        settled.map_err(|error| Error {
            message: format!("'{}' is {state}, but {}", self.name(), error.message),
            ..error
        })?;
        Ok(Acted { state, notes })
    }

    fn check_launchable(&self) -> Result<()> {
        match self.peek().registration.origin {
            Origin::Foreground => {
                Err(ErrorKind::Unsupported.error(format!("only `ostler run` starts '{}'", self.name())))
            }
            Origin::File(_) | Origin::BuiltIn | Origin::Engine => Ok(()),
        }
    }

    pub async fn start(&self, env: Arc<Env>) -> Result<Vec<String>> {
        self.check_launchable()?;
        let mut notes = self.lock().start(env)?;
        self.started().await?;
        notes.extend(self.peek().account.standing().barred_by().map(|breach| breach.to_string()));
        Ok(notes)
    }

    /// Waits out the start in progress.
    pub(super) async fn started(&self) -> Result<()> {
        let outcome =
            |this: &super::Supervisor| (this.status.state != State::Starting).then(|| this.status.failed_cause.clone());
        match self.wait_until(outcome).await {
            Some(cause) => {
                Err(Error::failed(format!("'{}' failed to start: {cause}{}", self.name(), self.last_errors())))
            }
            None if self.peek().status.spawn.called_off => {
                Err(ErrorKind::Conflict.error(format!("'{}' was stopped before it was ready", self.name())))
            }
            None => Ok(()),
        }
    }

    /// The last lines that the latest process wrote to stderr, ready to follow a message.
    pub(super) fn last_errors(&self) -> String {
        let log = self.peek().stall().log();
        let spawned = self.peek().status.spawn.id;
        let mut lines = Vec::new();
        if let Ok((mut reader, _)) = Reader::tail(log, 500) {
            while let Ok(Some(record)) = reader.read() {
                if record.tag == Tag::Err && record.at >= spawned {
                    lines.push(format!("\n  | {}", excerpt(&String::from_utf8_lossy(record.text))));
                }
            }
        }
        lines[lines.len().saturating_sub(12)..].concat()
    }

    pub async fn stop(&self, window: Duration, cause: Cause, outcome: Option<Cause>) -> Result<Vec<String>> {
        let begun = tokio::time::Instant::now();
        self.lock().stop(window, cause, outcome)?;
        let gone = self.wait_until(|this| {
            let stalled = this.live.as_ref().is_some_and(|live| live.stalled);
            (this.status.state != State::Stopping || stalled).then_some(stalled)
        });
        let gone = async { (gone.await, self.emptied().await).0 };
        match timeout(window.saturating_add(CONFIRMATION), gone).await {
            Ok(false) if begun.elapsed() < window => Ok(Vec::new()),
            Ok(false) => Ok(vec![format!("it had not ended after {} s, and was killed", window.as_secs())]),
            Ok(true) => {
                Err(Error::failed(format!("'{}' is being stopped, but its log cannot be written", self.name()))
                    .hint("free some disk space, and its last output and its end will be recorded"))
            }
            Err(_) => Err(ErrorKind::Conflict.error(format!("'{}' was killed but has not ended yet", self.name()))),
        }
    }

    async fn send(&self, text: &str) -> Result<Vec<String>> {
        if text.len() > LARGEST_MESSAGE {
            return Err(Error::failed(format!("the text may be {} MB at most", LARGEST_MESSAGE >> 20)));
        }
        if self.peek().speaks_acp() && self.peek().status.state == State::Running {
            return self.send_turn(text).await.map(|()| Vec::new());
        }
        let unsupported = |why: &str| ErrorKind::Unsupported.error(format!("cannot send to '{}': {why}", self.name()));
        let delivery = async {
            self.wait_until(|this| this.live.as_ref().is_none_or(|live| live.undelivered.is_none()).then_some(()))
                .await;
            let answered = {
                let mut this = self.lock();
                if this.status.state != State::Running {
                    return Err(this.wrong_state("send to"));
                }
                let Registration { manifest, origin, .. } = &this.registration;
                if *origin == Origin::Engine {
                    return Err(unsupported("an engine takes turns").hint("use `ostler agent ask`"));
                }
                if manifest.interaction.here() == Support::Unsupported || *origin == Origin::Foreground {
                    return Err(unsupported("its adapter does not support interaction here"));
                }
                let text = format!("{}\n", text.strip_suffix('\n').unwrap_or(text));
                let (id, answered) = this.ask_keeper(|id| Order::Input { id, text });
                if let Some(live) = &mut this.live {
                    live.undelivered = Some(id);
                }
                answered
            };
            match answered.await {
                Ok(None) => Ok(Vec::new()),
                Ok(Some(why)) => Err(unsupported(&why)),
                Err(_) => Err(self.peek().wrong_state("send to")),
            }
        };
        let late = || ErrorKind::TimedOut.error(format!("'{}' has not read its input for 5 s", self.name()));
        timeout(SEND_TIME, delivery).await.unwrap_or_else(|_| Err(late()))
    }

    async fn remove(&self, fleet: &Fleet, delete: bool, force: bool) -> Result<Vec<String>> {
        if self.peek().status.state == State::Running && !force {
            return Err(self.peek().wrong_state("remove").hint("stop it first, or add --force"));
        }
        if self.peek().status.run_is_open() {
            self.stop(STOP_WINDOW, Cause::command("stop"), None).await?;
        }
        let _ = timeout(CONFIRMATION, self.calls_settled()).await;
        self.settle().await?;
        fleet.remove(self, delete).await?;
        let kept = "its home, config and usage history are kept, and return if the name is registered again";
        Ok((!delete).then(|| kept.into()).into_iter().collect())
    }
}
