//! Taking a turn: waiting for the floor, sending the message, and relaying between the agent and the asker.

use std::sync::Arc;

use ostler_core::{
    Context, Error, ErrorKind, Result,
    api::Env,
    lifecycle::State,
    turn::{DEFAULT_SESSION, Mark, Outcome, Question, Reaction, Update},
};
use ostler_process::journal::Reader;
use ostler_turn::{Turn, acp::say};
use tokio::{sync::OwnedMutexGuard, time::Instant};

use super::{follower::Follower, outcome::End};
use crate::agent::{
    Agent, Supervisor,
    turn::{deadline, sleep_until},
};

impl Supervisor {
    /// Sends the message, or finds the turn that `rejoin` marks.
    fn follower(&mut self, prompt: impl FnOnce() -> say::Call, rejoin: Option<Mark>) -> Result<Follower> {
        let masker = self.run.as_ref().map(|run| run.masker.clone());
        let (mark, journal) = match (rejoin, self.live.as_ref().map(|live| live.journal.clone())) {
            (Some(mark), Some(_)) if mark.spawn == self.status.spawn.id => {
                let journal = Reader::at(self.stall().protocol(mark.spawn), mark.offset);
                (mark, journal)
            }
            (None, Some(journal)) => {
                self.check_can_take_turn()?;
                let (spawn, spent_before) = (self.status.spawn.id, self.account.standing().spent.cumulative);
                (Mark { spawn, offset: journal.offset(), request: self.say_request(&prompt()), spent_before }, journal)
            }
            _ => return Err(Error::failed(format!("'{}' ended during the turn", self.name))),
        };
        Ok(Follower::new(mark, journal, masker.unwrap_or_default()))
    }

    fn floor(&self) -> Arc<tokio::sync::Mutex<()>> {
        self.live.as_ref().map(|live| live.talk.floor.clone()).unwrap_or_default()
    }

    /// Whether there is nothing more to wait for: the turn can begin, or it never will.
    fn is_free(&self, rejoins: bool) -> bool {
        let is_busy = self.status.spawn.conversation.turn.is_some() && self.status.state == State::Running;
        self.live.as_ref().is_none_or(|live| live.caught_up && (rejoins || !is_busy))
    }

    pub(super) fn has_halted(&self, mark: &Mark) -> bool {
        let held_by_budget = self.status.spawn.frozen && self.account.standing().barred_by().is_some();
        self.status.spawn.id != mark.spawn || self.live.is_none() || held_by_budget
    }
}

impl Agent {
    /// The agent is started with `env` if it is not running.
    pub(in crate::agent) async fn acp_turn(&self, mut turn: Turn, env: Arc<Env>) -> Result<Outcome> {
        let deadline = deadline(&turn.ask);
        let (session, rejoins) = (turn.ask.session.clone(), turn.ask.rejoin.is_some());
        let (_floor, session) = tokio::select! {
            prepared = self.take_floor(&session, rejoins, env, &turn.updates) => prepared?,
            _ = turn.reactions.recv() => return Err(Error::failed("the turn was cancelled before it began")),
            () = sleep_until(deadline) => return Err(ErrorKind::TimedOut.error("the turn could not begin in time")),
        };
        let setbacks = self.peek().setbacks();
        let mut has_logged_in = false;
        let (mark, end, stopped) = loop {
            let follower = self.lock().follower(|| say::prompt(&session, &turn.ask.message), turn.ask.rejoin.take())?;
            let mark = follower.mark.clone();
            if let Some(talk) = self.lock().talk() {
                talk.attended = turn.ask.can_prompt;
            }
            let followed = self.follow(follower, &mut turn, deadline).await;
            self.leave_turn(&mark);
            // No login mends a key that the provider has rejected.
            let may_log_in = !has_logged_in && self.peek().setbacks().failed == setbacks.failed;
            match followed? {
                (End::Answered(Err(why)), None) if why.needs_authentication && may_log_in => {
                    self.authenticate(&why).await?;
                    has_logged_in = true;
                }
                (end, stopped) => break (mark, end, stopped),
            }
        };
        self.outcome(&mark, end, stopped, setbacks).await
    }

    /// Waits until the agent is running and free. Returns the right to speak, and the agent's id for the session.
    async fn take_floor(
        &self,
        session: &str,
        rejoins: bool,
        env: Arc<Env>,
        updates: &tokio::sync::mpsc::Sender<Vec<Update>>,
    ) -> Result<(OwnedMutexGuard<()>, String)> {
        let mut notes = Vec::new();
        let floor = loop {
            if !rejoins {
                notes.extend(self.start_for_turn(env.clone()).await?);
            }
            let floor = self.peek().floor();
            let floor = floor.lock_owned().await;
            self.wait_until(|this| this.is_free(rejoins).then_some(())).await;
            // The turn ahead of this one may have crashed the agent.
            if rejoins || self.peek().status.restart_at.is_none() {
                break floor;
            }
        };
        if rejoins {
            return Ok((floor, String::new()));
        }
        self.peek().check_can_take_turn()?;
        let id = self.session(session).await.cannot(format!("open the session '{session}'"))?;
        if self.lock().talk().is_some_and(|talk| talk.forgotten.extract_if(.., |name| name == session).count() > 0) {
            notes.push(format!("the agent could not load the session '{session}', so it starts without its history"));
        }
        ostler_turn::note(updates, notes).await;
        Ok((floor, id))
    }

    /// Also returns `cancelled` or `timeout` if the turn was called off.
    async fn follow(
        &self,
        mut follower: Follower,
        turn: &mut Turn,
        deadline: Option<Instant>,
    ) -> Result<(End, Option<&'static str>)> {
        let (mut changes, mut stopped, mut prompted) = (self.changes(), None, None);
        let (mut unsent, mut asker_left, mut was_frozen) = (Vec::new(), false, false);
        loop {
            changes.mark_unchanged();
            let frozen = self.peek().status.spawn.frozen;
            // A frozen agent cannot answer a cancel. It reads it when it is resumed.
            let halted =
                self.peek().has_halted(&follower.mark) || (frozen && stopped.is_some() && follower.session.is_some());
            let mut more = true;
            if unsent.is_empty() {
                (unsent, more) = follower.read()?;
                if halted && !more {
                    unsent.extend(follower.release_all());
                } else if !std::mem::replace(&mut was_frozen, frozen) && frozen && !halted {
                    unsent.push(Update::Note("the agent has been paused; the turn goes on when it is resumed".into()));
                }
                let question =
                    self.peek().open_questions().into_iter().next().filter(|_| !more && follower.answer.is_none());
                if let Some(Question { id, title, .. }) =
                    question.filter(|question| Some(&question.id) != prompted.as_ref())
                {
                    prompted = Some(id.clone());
                    unsent.push(Update::Permission { id, title });
                }
            }
            // The supervisor must have read as far, so that its state and totals include this turn.
            let is_counted = halted || self.peek().status.spawn.journal >= follower.journal.offset();
            if stopped.is_some() && !halted {
                self.cancel(&follower.mark);
            }
            if asker_left && is_counted && follower.session.is_some() {
                return Ok((End::Halted, stopped));
            }
            if unsent.is_empty() && !more && is_counted && (halted || follower.answer.is_some()) {
                return Ok((follower.answer.map_or(End::Halted, End::Answered), stopped));
            }
            tokio::select! {
                biased;
                reaction = turn.reactions.recv(), if !asker_left => match reaction {
                    Some(Reaction::Permit { id, allow }) => {
                        let mut this = self.lock();
                        let question = this.open_questions().into_iter().find(|question| question.id == id);
                        question.iter().for_each(|question| this.permit(question, allow, "at the terminal"));
                        changes.mark_changed();
                    }
                    cancel => (stopped, asker_left) = (stopped.or(Some("cancelled")), cancel.is_none()),
                },
                () = sleep_until(deadline), if stopped.is_none() => stopped = Some("timeout"),
                room = turn.updates.reserve(), if !unsent.is_empty() => {
                    let updates = std::mem::take(&mut unsent);
                    let _ = room.map(|room| room.send(updates));
                }
                () = tokio::task::yield_now(), if unsent.is_empty() && more => {}
                _ = changes.changed(), if unsent.is_empty() => {}
            }
        }
    }

    fn cancel(&self, mark: &Mark) {
        let is_due = {
            let this = self.peek();
            let in_turn = this.status.spawn.conversation.turn.as_ref().is_some_and(|(id, _)| *id == mark.request);
            in_turn
                && this.status.spawn.id == mark.spawn
                && this.live.as_ref().is_some_and(|it| it.talk.cancelled.is_none())
        };
        if is_due {
            self.lock().cancel_turn();
        }
    }

    /// A turn that nobody follows any more is not left to spend.
    fn leave_turn(&self, mark: &Mark) {
        self.cancel(mark);
        let mut this = self.lock();
        if this.status.spawn.id == mark.spawn {
            if let Some(talk) = this.talk() {
                talk.attended = false;
            }
            this.answer_questions();
        }
    }

    /// Begins a turn in the default session, and returns without its reply, which goes to the log.
    pub(in crate::agent) async fn send_turn(&self, text: &str) -> Result<()> {
        let busy = || ErrorKind::Conflict.error(format!("'{}' is in the middle of a turn", self.name()));
        let floor = self.peek().floor();
        let _floor = floor.try_lock().map_err(|_| busy())?;
        let session = self.session(DEFAULT_SESSION).await?;
        if self.peek().status.spawn.conversation.turn.is_some() {
            return Err(busy());
        }
        let mark = self.lock().follower(|| say::prompt(&session, text), None)?.mark;
        let has_begun =
            |this: &Supervisor| this.status.spawn.conversation.turn_offset >= mark.offset || this.has_halted(&mark);
        self.wait_until(|this| has_begun(this).then_some(())).await;
        Ok(())
    }
}
