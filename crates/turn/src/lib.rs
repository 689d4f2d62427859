//! A turn is one message in and one reply out, within a session. Whoever asks does it through a [`Turn`].

pub mod acp;
pub mod engine;

use ostler_core::turn::{Ask, Reaction, Update};
use tokio::sync::mpsc;

/// The driver's end of a turn.
pub struct Turn {
    pub ask: Ask,
    pub updates: mpsc::Sender<Vec<Update>>,
    /// Its closing means that the asker has gone, which cancels the turn.
    pub reactions: mpsc::UnboundedReceiver<Reaction>,
}

/// The asker's end of a turn. One that reads slowly holds up only its own updates.
pub struct Asker {
    pub updates: mpsc::Receiver<Vec<Update>>,
    pub reactions: mpsc::UnboundedSender<Reaction>,
}

pub fn begin(ask: Ask) -> (Turn, Asker) {
    let (updates, received) = mpsc::channel(1);
    let (sent, reactions) = mpsc::unbounded_channel();
    (Turn { ask, updates, reactions }, Asker { updates: received, reactions: sent })
}

/// Passes notes on to the asker, if there are any.
pub async fn note(updates: &mpsc::Sender<Vec<Update>>, notes: Vec<String>) {
    if !notes.is_empty() {
        let _ = updates.send(notes.into_iter().map(Update::Note).collect()).await;
    }
}
