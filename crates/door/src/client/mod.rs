//! Taking a turn on a peer.

mod documents;

use std::{io, sync::Arc, time::Duration};

use documents::Documents;
use hyper::{Request, StatusCode, Uri, header};
use ostler_core::{
    Context, Error, ErrorKind, Result,
    config::values,
    store::Called,
    text::{excerpt, printable},
};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep, timeout},
};
use tokio_rustls::rustls::{self, AlertDescription, ClientConfig};

use crate::{
    Identity, Pin, a2a, dial,
    http::{self, Code},
    tls,
};

/// How long a peer may stay out of reach in the middle of a turn.
const REJOIN_TIME: Duration = Duration::from_secs(60);
const REJOIN_PAUSE: Duration = Duration::from_millis(500);

#[derive(Clone, Debug)]
pub struct Peer {
    pub url: String,
    pub pin: Pin,
}

/// Sends the reply to `text` as it comes. A turn that is refused, fails or is cancelled is an error.
pub async fn call(
    identity: &Identity,
    name: &str,
    peer: &Peer,
    message: &str,
    session: Option<&str>,
    engine: Option<&str>,
    text: mpsc::Sender<String>,
) -> Result<Called> {
    let url = values::base_url(&peer.url).cannot("use the peer's URL")?;
    if url.scheme_str() != Some("https") {
        return Err(ErrorKind::Usage.error("the peer's URL does not start with https://"));
    }
    let mut message = json!({"messageId": a2a::new_id(), "role": "ROLE_USER", "parts": [{"text": message}]});
    session.iter().for_each(|&session| message["contextId"] = session.into());
    engine.iter().for_each(|engine| message["metadata"] = json!({"engine": engine}));
    let tls = tls::client(identity, name, peer.pin.clone())?;
    let mut turn = Turn { url, tls, text, called: Called::default(), shown: 0, heard: Instant::now() };
    let mut ended = turn.follow("SendStreamingMessage", json!({"message": message})).await;
    loop {
        let task = json!({"id": turn.called.task});
        ended = match ended {
            Ok(()) => return Ok(turn.called),
            Err(Break::Final(error)) => return Err(error),
            Err(Break::TaskEnded) => turn.follow("GetTask", task).await,
            Err(Break::Lost(cause)) if turn.called.task.is_empty() || turn.heard.elapsed() > REJOIN_TIME => {
                let error = Error::failed(format!("cannot reach the peer at {}: {cause}", peer.url));
                return Err(error.hint(match turn.called.task.as_str() {
                    "" => "check that it is running, and that this is its serve.listen".into(),
                    task => format!("its task {} may still finish", shown(task)),
                }));
            }
            Err(Break::Lost(_)) => {
                sleep(REJOIN_PAUSE).await;
                turn.follow("SubscribeToTask", task).await
            }
        };
    }
}

/// Why an exchange ended before the task was seen to complete.
enum Break {
    Lost(io::Error),
    TaskEnded,
    Final(Error),
}

impl From<io::Error> for Break {
    fn from(error: io::Error) -> Self {
        Self::Final(match dial::cause::<rustls::Error>(&error) {
            Some(cause) if *cause == tls::UNKNOWN_KEY => Error::failed("the peer's key is not the one that was paired")
                .hint("check its URL, and compare its fingerprint with 'ostler peer list'"),
            Some(rustls::Error::AlertReceived(AlertDescription::AccessDenied)) => {
                Error::failed("the peer does not know this agent's key").hint("its owner must 'ostler peer add' it")
            }
            _ if error.kind() == io::ErrorKind::Unsupported => Error::failed(error),
            _ => return Self::Lost(error),
        })
    }
}

struct Turn {
    url: Uri,
    tls: Arc<ClientConfig>,
    text: mpsc::Sender<String>,
    called: Called,
    /// Bytes of the reply that have gone to `text`.
    shown: usize,
    /// When the peer was last known to be there.
    heard: Instant,
}

impl Turn {
    async fn follow(&mut self, method: &str, params: Value) -> Result<(), Break> {
        let body = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
        let request = Request::post(self.url.path())
            .header(header::CONTENT_TYPE, "application/json")
            .header(header::ACCEPT, "text/event-stream, application/json")
            .header(a2a::VERSION_HEADER, a2a::VERSION)
            .body(http::whole(body.to_string()))
            .map_err(io::Error::other)?;
        let sent = timeout(REJOIN_TIME, dial::send(&self.url, Some(self.tls.clone()), request));
        let response = sent.await.map_err(io::Error::from)??;
        let status = response.status();
        let mut documents = Documents::new(response);
        loop {
            let document = documents.next().await;
            self.heard = Instant::now();
            let document = document?;
            let (result, error) = (&document["result"], &document["error"]);
            if method == "SubscribeToTask" && error["code"] == Code::UnsupportedOperation as i32 {
                return Err(Break::TaskEnded);
            }
            if !result.is_object() {
                return Err(Break::Final(refused(status, error)));
            }
            if let Some(end) = self.take(result).await {
                return end.map_err(Break::Final);
            }
        }
    }

    /// Takes in a task, an update or a message. Gives the turn's end, if this is it.
    async fn take(&mut self, result: &Value) -> Option<Result<()>> {
        let kinds = ["task", "statusUpdate", "artifactUpdate", "message"];
        let event = kinds.into_iter().find_map(|kind| result.get(kind)).unwrap_or(result);
        let field = |name: &str| event[name].as_str().map(String::from);
        self.called.task = field("id").or(field("taskId")).unwrap_or(self.called.task.clone());
        self.called.session = field("contextId").unwrap_or(self.called.session.clone());
        let so_far: String = event["artifacts"].as_array().into_iter().flatten().map(text_of).collect();
        let new =
            [so_far.get(self.shown..).unwrap_or_default(), &text_of(&event["artifact"]), &text_of(event)].concat();
        self.show(new).await;
        if result.get("message").is_some() {
            return Some(Ok(()));
        }
        let (said, metadata) = (text_of(&event["status"]["message"]), &event["metadata"]);
        let error = match event["status"]["state"].as_str()? {
            "TASK_STATE_SUBMITTED" | "TASK_STATE_WORKING" => return None,
            "TASK_STATE_COMPLETED" | "TASK_STATE_INPUT_REQUIRED" => {
                if self.shown == 0 {
                    self.show(said).await;
                }
                self.called.usage = a2a::Usage::deserialize(&metadata["usage"]).ok();
                self.called.stop_reason = metadata["stopReason"].as_str().map(String::from);
                return Some(Ok(()));
            }
            "TASK_STATE_CANCELED" => Error::failed("the peer cancelled the turn"),
            _ => ErrorKind::deserialize(&metadata["failure"]["kind"])
                .unwrap_or(ErrorKind::Failed)
                .error(format!("the peer's turn failed: {}", shown(&said))),
        };
        Some(Err(error))
    }

    async fn show(&mut self, text: String) {
        if !text.is_empty() {
            self.shown += text.len();
            let _ = self.text.send(text).await;
        }
    }
}

fn text_of(holder: &Value) -> String {
    holder["parts"].as_array().into_iter().flatten().filter_map(|part| part["text"].as_str()).collect()
}

/// A peer's words, made fit for an error.
fn shown(text: &str) -> String {
    printable(&excerpt(text)).into()
}

fn refused(status: StatusCode, error: &Value) -> Error {
    let kind = match status {
        StatusCode::PAYMENT_REQUIRED => ErrorKind::Budget,
        _ if error["code"] == Code::InvalidParams as i32 => ErrorKind::Usage,
        _ => ErrorKind::Failed,
    };
    kind.error(format!("the peer refused: {}", shown(error["message"].as_str().unwrap_or(status.as_str()))))
}
