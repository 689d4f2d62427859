//! A task's turn, which runs apart from any connection.

use std::{pin::pin, sync::Arc};

use ostler_core::{Error, turn::LARGEST_MESSAGE};
use tokio::sync::{OwnedSemaphorePermit, mpsc, watch};
use tokio_util::sync::CancellationToken;

use super::{request::Sending, task::Task};
use crate::{
    Admitted, Host, RefusalKind,
    http::Fault,
    visit::{MOST_TURNS, Visit},
};

/// Readers follow the task at their own pace, so a slow one holds up nothing.
#[derive(Clone)]
pub struct Live {
    pub task: watch::Sender<Task>,
    pub cancel: CancellationToken,
}

impl Live {
    /// Waits until the task is `ready`, unless the caller loses the right to see it.
    pub async fn wait<H: Host>(&self, visit: &Visit<H>, ready: impl FnMut(&Task) -> bool) -> Result<(), Fault> {
        let mut task = self.task.subscribe();
        let engine = task.borrow().summary.engine.clone();
        tokio::select! {
            biased;
            refusal = visit.until(|host, caller| host.may_ask(caller, engine.as_deref(), false).err()) => Err(refusal.into()),
            () = async { drop(task.wait_for(ready).await) } => Ok(()),
        }
    }
}

pub async fn look_up<H: Host>(visit: &Visit<H>, id: &str) -> Option<(Task, Option<Live>)> {
    let live = visit.share.turns.lock().get(id).cloned();
    let task = match &live {
        Some(live) => live.task.borrow().clone(),
        None => Task::load(&visit.host.load_task(&visit.caller, id).await?)?,
    };
    Some((task, live))
}

pub fn start<H: Host>(visit: &Arc<Visit<H>>, sending: Sending, room: OwnedSemaphorePermit) -> Result<Live, Fault> {
    let asked = sending.asked()?;
    if visit.share.turns.lock().len() >= MOST_TURNS {
        return Err(Fault::busy(format!("you have {MOST_TURNS} turns in progress")));
    }
    let admitted = visit.host.admit(&visit.caller, sending.engine(), sending.session(), &asked.text)?;
    let task = Task::new(&admitted, asked);
    save(visit, &task);
    let id = task.summary.id.clone();
    let live = Live { task: watch::Sender::new(task), cancel: CancellationToken::new() };
    visit.share.turns.lock().insert(id.clone(), live.clone());
    let (visit, turn) = (visit.clone(), live.clone());
    tokio::spawn(async move {
        let ended = run(&visit, &admitted, &turn).await;
        save(&visit, &ended);
        visit.host.commit().await;
        turn.task.send_replace(ended);
        visit.share.turns.lock().remove(&id);
        drop(room);
    });
    Ok(live)
}

fn save<H: Host>(visit: &Visit<H>, task: &Task) {
    visit.host.save_task(&visit.caller, &task.summary.id, task.stored());
}

/// Returns the task as it ended, which its readers have not been shown.
async fn run<H: Host>(visit: &Visit<H>, admitted: &Admitted, Live { task, cancel }: &Live) -> Task {
    let (sender, mut text) = mpsc::channel(16);
    let message = task.borrow().asked.text.clone();
    let mut turn = pin!(visit.host.take_turn(&visit.caller, admitted, message, sender, cancel.clone()));
    let mut revoked = pin!(visit.until(|host, caller| {
        host.may_ask(caller, admitted.engine.as_deref(), false).err().filter(|it| it.kind == RefusalKind::Forbidden)
    }));
    let mut is_too_long = false;
    let mut add = |task: &mut Task, piece: String| {
        is_too_long |= task.reply.len() + piece.len() > LARGEST_MESSAGE;
        if is_too_long { cancel.cancel() } else { task.reply += &piece }
    };
    let outcome = loop {
        tokio::select! {
            biased;
            _ = &mut revoked, if !cancel.is_cancelled() => cancel.cancel(),
            outcome = &mut turn => break outcome,
            Some(piece) = text.recv() => task.send_modify(|task| add(task, piece)),
        }
    };
    let mut ended = task.borrow().clone();
    std::iter::from_fn(|| text.try_recv().ok()).for_each(|piece| add(&mut ended, piece));
    ended.summary.end(outcome);
    if is_too_long {
        ended.summary.fail("output-limit", &Error::failed(format!("the reply is over {} MB", LARGEST_MESSAGE >> 20)));
    }
    ended
}
