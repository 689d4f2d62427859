//! A2A 1.0 over JSON-RPC: the card, and each method.

mod events;
mod list;
mod request;
mod task;
mod turn;
mod usage;

use std::{sync::Arc, time::Duration};

use aws_lc_rs::digest::{SHA256, digest};
use hyper::{Request, Response, body::Incoming, header, http::uri::Authority};
use request::{ById, Call, Sending};
use serde_json::{Value, json};
use task::{State, Task};
use tokio::time::timeout;
pub use turn::Live;
pub use usage::Usage;

use crate::{
    Host,
    http::{self, Body, Code, Fault},
    visit::Visit,
};

pub const CARD_PATH: &str = "/.well-known/agent-card.json";
pub const VERSION_HEADER: &str = "a2a-version";
pub const VERSION: &str = "1.0";
/// How long `CancelTask` waits to report the end that it asked for.
const CANCEL_TIME: Duration = Duration::from_secs(30);

pub fn new_id() -> String {
    let mut id = [0; 16];
    aws_lc_rs::rand::fill(&mut id).expect("the system has a source of randomness");
    hex::encode(id)
}

pub fn card<H: Host>(visit: &Visit<H>, request: &Request<Incoming>) -> Response<Body> {
    let card = visit.host.card(&visit.caller);
    let addressed = request.headers().get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let authority = addressed.map_or_else(|| visit.address.to_string(), |authority| authority.to_string());
    let skill =
        |id: &str, description: &str| json!({"id": id, "name": id, "description": description, "tags": ["ask"]});
    let engine = |name: &String| skill(name, &format!("Chosen by \"engine\": \"{name}\" in a message's metadata"));
    let mut skills: Vec<_> = card.engines.iter().map(engine).collect();
    if skills.is_empty() {
        skills.push(skill("ask", "Answers a message"));
    }
    let card = json!({
        "name": card.name,
        "description": card.description,
        "version": env!("CARGO_PKG_VERSION"),
        "supportedInterfaces": [
            {"url": format!("https://{authority}/"), "protocolBinding": "JSONRPC", "protocolVersion": VERSION},
        ],
        "capabilities": {"streaming": true, "pushNotifications": false, "extendedAgentCard": false},
        "securitySchemes": {"mtls": {"mtlsSecurityScheme": {"description": "A key that the agent's owner has paired"}}},
        "securityRequirements": [{"schemes": {"mtls": {"list": []}}}],
        "defaultInputModes": ["text/plain"],
        "defaultOutputModes": ["text/plain"],
        "skills": skills,
    });
    let tag = format!("\"{}\"", hex::encode(digest(&SHA256, card.to_string().as_bytes())));
    let mut response = http::json(&card);
    response.headers_mut().insert(header::CACHE_CONTROL, header::HeaderValue::from_static("private, max-age=60"));
    response.headers_mut().insert(header::ETAG, tag.try_into().expect("hex is plain text"));
    response
}

pub async fn answer<H: Host>(visit: Arc<Visit<H>>, request: Request<Incoming>) -> Result<Response<Body>, Fault> {
    let call = Call::read(request, &visit.share.bytes).await?;
    let id = call.id.clone();
    Ok(dispatch(visit, call).await.unwrap_or_else(|fault| fault.respond(&id)))
}

fn success(id: &Value, result: Value) -> Value {
    let mut document = json!({"jsonrpc": "2.0", "id": id});
    document["result"] = result;
    document
}

async fn dispatch<H: Host>(visit: Arc<Visit<H>>, mut call: Call) -> Result<Response<Body>, Fault> {
    let result = match call.method()?.as_str() {
        method @ ("SendMessage" | "SendStreamingMessage") => {
            let sending: Sending = call.params()?;
            let (history, at_once) = (sending.history_length(), sending.returns_immediately());
            if let Some(task) = sending.task() {
                return Err(refuse_follow_up(&find(&visit, task).await?.0, sending.session()));
            }
            let live = turn::start(&visit, sending, call.room)?;
            if method == "SendStreamingMessage" {
                let stream = events::respond(visit.clone(), call.id, live, history);
                visit.host.commit().await;
                return Ok(stream);
            } else if at_once {
                visit.host.commit().await;
            } else {
                live.wait(&visit, Task::has_ended).await?;
            }
            json!({"task": live.task.borrow().document(history, true)})
        }
        "GetTask" => {
            let asked: ById = call.params()?;
            find(&visit, &asked.id).await?.0.document(asked.history_length, true)
        }
        "ListTasks" => list::page(&visit, call.params()?).await?,
        "CancelTask" => {
            let (task, live) = find(&visit, &call.params::<ById>()?.id).await?;
            let live = live.ok_or_else(|| Code::TaskNotCancelable.fault(has_ended(task.summary.state)))?;
            live.cancel.cancel();
            timeout(CANCEL_TIME, live.wait(&visit, Task::has_ended)).await.unwrap_or(Ok(()))?;
            live.task.borrow().document(None, true)
        }
        "SubscribeToTask" => {
            let (task, live) = find(&visit, &call.params::<ById>()?.id).await?;
            let live = live.ok_or_else(|| Code::UnsupportedOperation.fault(has_ended(task.summary.state)))?;
            return Ok(events::respond(visit, call.id, live, None));
        }
        "CreateTaskPushNotificationConfig"
        | "GetTaskPushNotificationConfig"
        | "ListTaskPushNotificationConfigs"
        | "DeleteTaskPushNotificationConfig" => return Err(request::no_push()),
        "GetExtendedAgentCard" => return Err(Code::UnsupportedOperation.fault("this agent has no extended card")),
        _ => {
            let known = "SendMessage, SendStreamingMessage, GetTask, ListTasks, CancelTask or SubscribeToTask";
            return Err(Code::MethodNotFound.fault(format!("no such method; use {known}")));
        }
    };
    Ok(http::json(&success(&call.id, result)))
}

/// One of the caller's tasks as it stands, and its turn if that has not ended.
async fn find<H: Host>(visit: &Visit<H>, id: &str) -> Result<(Task, Option<Live>), Fault> {
    let found = turn::look_up(visit, id).await.ok_or_else(|| Code::TaskNotFound.fault("you have no such task"))?;
    visit.host.may_ask(&visit.caller, found.0.summary.engine.as_deref(), true)?;
    Ok(found)
}

fn has_ended(state: State) -> String {
    format!("the task has ended as {state}; GetTask has its result")
}

fn refuse_follow_up(task: &Task, session: Option<&str>) -> Fault {
    if session.is_some_and(|session| session != task.summary.session) {
        return Code::InvalidParams.fault("contextId is not that of the task named by taskId");
    }
    Code::UnsupportedOperation.fault("a task takes one message; to go on, send its contextId with no taskId")
}
