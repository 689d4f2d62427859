//! A turn on an engine: one process, from its launch to its reply.

mod launch;
mod process;

use launch::Launch;
use ostler_core::{
    Error, ErrorKind, Name, Result,
    engine::{DEFAULT_ENGINE, Fault},
    status::{Origin, Visit},
    store::SealedEngine,
    turn::{Mark, Outcome, TurnUsage, Update},
    usage::Totals,
};
use ostler_meter::Lane;
use ostler_turn::{Turn, engine::Reading};
use process::Ending;

use super::{
    Agent, Supervisor,
    hosting::{Seat, new_session},
    turn::{CAPPED, SIDE_CALLS, was_refused},
};

impl Supervisor {
    pub(super) fn is_engine(&self) -> bool {
        self.registration.origin == Origin::Engine
    }

    fn engine(&self, name: &Name) -> Result<SealedEngine> {
        self.vault()?.store.engines.get(name).cloned().ok_or_else(|| {
            let error = ErrorKind::NotFound.error(format!("'{}' has no engine named '{name}'", self.name));
            error.hint(format!("`ostler engine list {}` shows its engines", self.name))
        })
    }
}

/// The meter's word counts for more than the engine's, which may print a refusal as its reply.
fn meters_verdict(lane: &Lane, seat: &Seat, failed: bool) -> Option<(&'static str, Error)> {
    let (setbacks, reached_model) = (lane.setbacks(), lane.spent().output > 0);
    let refusal = lane.refusal().filter(|_| was_refused(Default::default(), setbacks, reached_model));
    if setbacks.curtailed > 0 || refusal.is_some() {
        let why = refusal.or(seat.account.standing().barred_by().map(|breach| breach.to_string()));
        let why = why.as_deref().unwrap_or(CAPPED);
        return Some(("budget", ErrorKind::Budget.error(format!("the budget cut the turn short: {why}"))));
    }
    let refusal = lane.refusal().filter(|_| setbacks.forbidden > 0 && (failed || !reached_model));
    refusal.map(|why| ("policy", Error::failed(why).hint("`ostler policy explain` says why")))
}

impl Agent {
    pub(super) async fn engine_turn(&self, mut turn: Turn, seat: &Seat) -> Result<Outcome> {
        let chosen = turn.ask.engine.clone().map_or_else(|| DEFAULT_ENGINE.parse(), Ok)?;
        // The owner may use one name with each engine. A caller's names are made by Ostler.
        let name = seat.visit.as_ref().map_or_else(|| format!("{chosen}/"), |_| String::new()) + &turn.ask.session;
        let is_kept = !matches!(seat.visit, Some(Visit::Rollout(_)));
        let _ = turn.updates.send(vec![Update::Begun(Mark::default())]).await;
        let _admission = self.wait_in_line(seat, &name, &mut turn).await?;
        let (engine, mut session, launch) = {
            let mut this = self.lock();
            let (engine, known) = (this.engine(&chosen)?, this.load_session(&seat.key, &name)?);
            let session = known.map_or_else(|| new_session(Some(chosen.clone())), Ok)?;
            let launch = this.launch(&engine, seat, (&name, &session), &turn.ask.message)?;
            (engine, session, launch)
        };
        let keeps_history = !engine.entry.has_native_session();
        let (ending, lane) = match launch {
            Ok(Launch { mut program, input, masker, leftovers }) => {
                self.fit_turn(&engine.entry, &mut program, seat).await?;
                let ending = self.run_engine(engine, (program, input), masker, &mut turn, seat).await?;
                (ending, leftovers.lane.as_ref().map(|(_, lane)| lane.clone()))
            }
            Err((fault, error)) => (Ending::Failed(fault, error), None),
        };
        if let Some(lane) = &lane {
            let _ = tokio::time::timeout(SIDE_CALLS, lane.quiet()).await;
        }
        let spent = lane.as_ref().map(|lane| lane.spent()).unwrap_or_default();
        let verdict = lane.as_ref().and_then(|it| meters_verdict(it, seat, !matches!(ending, Ending::Replied(_))));
        let (stop_reason, cut_short) = match ending {
            Ending::Replied(Reading { reply, session_id, .. }) => {
                session.turns += 1;
                if keeps_history {
                    session.remember(std::mem::take(&mut turn.ask.message), reply.clone());
                } else if let Some(id) = session_id {
                    session.id = id;
                }
                if is_kept {
                    self.peek().save_session(&seat.key, &name, &session)?;
                }
                // The door commits a caller's session with its task.
                if seat.visit.is_none() {
                    let ledger = self.peek().shared.ledger.clone();
                    ledger.flush().await?;
                }
                let _ = turn.updates.send(vec![Update::Text(reply)]).await;
                ("end_turn", None)
            }
            Ending::Cancelled => ("cancelled", None),
            Ending::Stopped => ("stopped", Some(ErrorKind::Conflict.error("the agent was stopped during the turn"))),
            Ending::Failed(fault, error) => {
                let was_resumed = !keeps_history && session.turns > 0 && seat.visit.is_none();
                (fault.as_str(), Some(self.advise(fault, error, &chosen, lane.as_deref(), was_resumed)))
            }
        };
        let (stop_reason, cut_short) = verdict.map_or((stop_reason, cut_short), |(why, error)| (why, Some(error)));
        let asker = seat.account.caller().map_or(&*seat.key, |alias| alias);
        self.lock().note(&format!("engine: a turn on '{chosen}' for {asker} ended: {stop_reason}"));
        Ok(Outcome {
            stop_reason: stop_reason.into(),
            usage: TurnUsage::between(&Totals::default(), &spent),
            cut_short,
        })
    }

    fn advise(&self, fault: Fault, error: Error, engine: &Name, lane: Option<&Lane>, was_resumed: bool) -> Error {
        let name = self.name();
        let which = if &**engine == DEFAULT_ENGINE { name.to_string() } else { format!("{name} --name {engine}") };
        match (fault, lane.map(Lane::setbacks).filter(|setbacks| setbacks.failing > 0)) {
            (Fault::Changed, _) => error.hint(format!("if that was you, run `ostler engine seal {which}`")),
            (_, Some(setbacks)) => {
                error.hint(format!("its provider {}; see `ostler calls --agent {name}`", setbacks.last_failure().0))
            }
            (Fault::Exit | Fault::Reported, _) if was_resumed => {
                error.hint("if the engine no longer knows this session, `--session NAME` begins another")
            }
            (Fault::Exit, _) if self.peek().config.flag("sandbox.enabled") != Some(false) => {
                error.hint("if it missed a file, the sandbox may hide it: see sandbox.read and sandbox.write")
            }
            _ => error,
        }
    }
}
