use std::sync::Arc;

use ostler_core::{
    Name, Result,
    api::Env,
    turn::{Ask, Rollout},
};
use ostler_turn::Asker;

use super::connection::{Incoming, Outgoing};
use crate::fleet::Fleet;

/// Connects a client to a turn: updates go out, and its reactions come in.
pub async fn relay(
    fleet: &Fleet,
    name: &Name,
    mut ask: Ask,
    env: Env,
    from: &mut Incoming,
    to: &mut Outgoing,
) -> Result<()> {
    let (agent, rollout, env) = (fleet.get(name)?, ask.rollout.take(), Arc::new(env));
    let (turn, Asker { mut updates, reactions }) = ostler_turn::begin(ask);
    let taken = async {
        match rollout {
            Some(Rollout { payer, workspace }) => agent.take_rollout(turn, &fleet.get(&payer)?, workspace, env).await,
            None => agent.take_turn(turn, env).await,
        }
    };
    let listen = async move {
        while from.receive().await.is_ok_and(|reaction| reactions.send(reaction).is_ok()) {}
        drop(reactions);
        std::future::pending().await
    };
    let tell = async {
        while let Some(batch) = updates.recv().await {
            let _ = to.item(batch).await;
        }
    };
    let (outcome, ()) = tokio::select! {
        done = async { tokio::join!(taken, tell) } => done,
        never = listen => never,
    };
    to.reply(outcome?).await
}
