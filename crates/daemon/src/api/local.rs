//! Asking from inside the daemon, so that the HTTP API is answered by the control socket's handlers.

use std::sync::Arc;

use ostler_core::api::Request;
use serde_json::Value;
use tokio::sync::mpsc;

use super::connection::{Incoming, Outgoing, Piece};
use crate::fleet::Fleet;

/// Dropping it is hanging up. Whoever reads slowly holds up only this answer.
pub struct Exchange {
    pub pieces: mpsc::Receiver<Piece>,
    pub messages: mpsc::Sender<Value>,
}

impl Exchange {
    pub fn begin(fleet: Arc<Fleet>, request: Request) -> Self {
        let ((sent, pieces), (messages, received)) = (mpsc::channel(1), mpsc::channel(8));
        tokio::spawn(async move {
            let (mut from, mut to) = (Incoming::Local(received), Outgoing::Local(sent));
            let answered = async {
                super::pools::prepare(&fleet, None, &request).await?;
                super::answer(&fleet, request, 0, &mut from, &mut to).await
            };
            if let Err(error) = answered.await {
                to.fail(error).await;
            }
            fleet.shared.worked.notify_one();
        });
        Self { pieces, messages }
    }
}
