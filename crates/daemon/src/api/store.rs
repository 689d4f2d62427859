//! Engines, identity, peers, policy and API routes.

use ostler_core::{
    Context, Name, Result,
    engine::{DEFAULT_ENGINE, Entry},
    manifest,
    status::Origin,
    store::{Request, Whereabouts},
};
use tokio::sync::mpsc;

use super::{
    agents::change,
    connection::{Incoming, Outgoing},
};
use crate::{agent::Agent, fleet::Fleet, vault::Sealing};

/// An entry that cannot be sealed registers nothing.
pub async fn register_engine(fleet: &Fleet, name: Name, entry: Entry, at: Whereabouts) -> Result<(Agent, Vec<String>)> {
    let shared = fleet.shared.clone();
    let sealing = tokio::task::spawn_blocking(move || Sealing { shared: &shared, at: &at }.seal(entry));
    let engine = sealing.await.cannot("seal the engine")??;
    let agent = fleet.register(name, Origin::Engine, manifest::engine(engine.entry.kind.as_ref())?).await?;
    let add = |mut editor: crate::vault::Editor| editor.add_engine(DEFAULT_ENGINE.parse()?, engine).map(|()| editor);
    agent.change_store(add).await.map(|notes| (agent, notes))
}

pub async fn answer(fleet: &Fleet, name: Name, request: Request, from: &mut Incoming, to: &mut Outgoing) -> Result<()> {
    let agent = fleet.get(&name)?;
    match request {
        Request::Read { plaintext } => to.reply(agent.store_contents(plaintext).await?).await,
        Request::Change(edit) => to.reply(agent.edit_store(*edit).await?).await,
        Request::Identity { with_key } => to.reply(change(fleet, &name, |it| it.identity(with_key)).await?).await,
        Request::Reset => to.reply(change(fleet, &name, |it| it.reset_identity()).await?).await,
        Request::Explain(query) => to.reply(change(fleet, &name, |it| it.explain(query)).await?).await,
        Request::Call { peer, message, session, engine } => {
            let (text, mut pieces) = mpsc::channel(8);
            let calling = agent.call(peer, &message, session.as_deref(), engine.as_deref(), text);
            let tell = async {
                while let Some(piece) = pieces.recv().await {
                    let _ = to.item(piece).await;
                }
            };
            let (called, ()) = tokio::select! {
                done = async { tokio::join!(calling, tell) } => done,
                () = from.closed() => return Ok(()),
            };
            to.reply(called?).await
        }
    }
}
