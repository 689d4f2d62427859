//! A task as server-sent events.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use hyper::Response;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{Live, success};
use crate::{
    Host,
    http::{self, Body},
    visit::Visit,
};

/// Often enough for a client whose reads time out after five seconds, as httpx's do.
const HEARTBEAT: Duration = Duration::from_secs(3);

struct Follower<H> {
    visit: Arc<Visit<H>>,
    id: Value,
    live: Live,
    /// Bytes of the reply.
    sent: usize,
}

pub fn respond<H: Host>(visit: Arc<Visit<H>>, id: Value, live: Live, history_length: Option<u32>) -> Response<Body> {
    let first = event(&success(&id, json!({"task": live.task.borrow().document(history_length, true)})));
    let sent = live.task.borrow().reply.len();
    let rest =
        stream::unfold(Some(Follower { visit, id, live, sent }), |follower| async { Some(follower?.next().await) });
    http::typed("text/event-stream", http::streamed(stream::iter([first]).chain(rest).map(Ok)))
}

fn event(document: &Value) -> Bytes {
    // Some clients split lines wherever Unicode does.
    let line = ['\u{85}', '\u{2028}', '\u{2029}']
        .into_iter()
        .fold(document.to_string(), |line, c| line.replace(c, &format!("\\u{:04x}", c as u32)));
    format!("data: {line}\n\n").into()
}

impl<H: Host> Follower<H> {
    /// The next event, and the follower again unless it was the last.
    async fn next(mut self) -> (Bytes, Option<Self>) {
        let sent = self.sent;
        match timeout(HEARTBEAT, self.live.wait(&self.visit, |task| task.has_ended() || task.reply.len() > sent)).await
        {
            Err(_) => return (": working\n\n".into(), Some(self)),
            Ok(Err(fault)) => return (event(&fault.document(&self.id)), None),
            Ok(Ok(())) => {}
        }
        let task = self.live.task.borrow();
        self.sent = task.reply.len();
        let has_text = self.sent > sent;
        let update = if has_text { task.artifact_update(sent) } else { task.summary.status_update() };
        drop(task);
        (event(&success(&self.id, update)), has_text.then_some(self))
    }
}
