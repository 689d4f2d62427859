//! `ListTasks`.

use std::{cmp::Reverse, collections::HashMap};

use jiff::Timestamp;
use ostler_core::turn::LARGEST_MESSAGE;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    request::given,
    task::{State, Summary},
    turn,
};
use crate::{
    Host,
    http::{Code, Fault},
    visit::Visit,
};

const USUAL_PAGE: usize = 50;
const LARGEST_PAGE: usize = 100;
const ANY_STATE: &str = "TASK_STATE_UNSPECIFIED";
/// A2A has these too, though no task here is ever in one.
const OTHER_STATES: [&str; 4] =
    ["TASK_STATE_SUBMITTED", "TASK_STATE_INPUT_REQUIRED", "TASK_STATE_REJECTED", "TASK_STATE_AUTH_REQUIRED"];

#[derive(Deserialize)]
pub struct Listing {
    #[serde(alias = "contextId")]
    context_id: Option<String>,
    status: Option<String>,
    #[serde(alias = "pageSize")]
    page_size: Option<usize>,
    #[serde(alias = "pageToken")]
    page_token: Option<String>,
    #[serde(alias = "historyLength")]
    history_length: Option<u32>,
    #[serde(alias = "statusTimestampAfter")]
    status_timestamp_after: Option<Timestamp>,
    #[serde(alias = "includeArtifacts")]
    include_artifacts: Option<bool>,
}

/// Newest first.
fn place(task: &Summary) -> Reverse<(Timestamp, String)> {
    Reverse((task.updated, task.id.clone()))
}

fn token(task: &Summary) -> String {
    format!("{}_{}", task.updated, task.id)
}

fn place_of_token(token: &str) -> Result<Reverse<(Timestamp, String)>, Fault> {
    let place = token.split_once('_').and_then(|(time, id)| Some(Reverse((time.parse().ok()?, id.into()))));
    place.ok_or_else(|| Code::InvalidParams.fault("pageToken is not the nextPageToken of a listing"))
}

/// The caller's tasks on the engines that it may still ask.
async fn visible<H: Host>(visit: &Visit<H>) -> Vec<Summary> {
    // Taken first: one that ends during the wait may be listed from the store as unfinished.
    let mut live = visit.share.turns.lock().clone();
    let stored = visit.host.list_tasks(&visit.caller).await;
    live.extend(visit.share.turns.lock().clone());
    let mut tasks: Vec<_> =
        stored.iter().filter_map(|it| Summary::load(it)).filter(|it| !live.contains_key(&it.id)).collect();
    tasks.extend(live.values().map(|live| live.task.borrow().summary.clone()));
    let mut allowed = HashMap::new();
    let may_ask = |engine: &Option<String>| visit.host.may_ask(&visit.caller, engine.as_deref(), false).is_ok();
    tasks.retain(|task| *allowed.entry(task.engine.clone()).or_insert_with_key(may_ask));
    tasks
}

pub async fn page<H: Host>(visit: &Visit<H>, asked: Listing) -> Result<Value, Fault> {
    let size = asked.page_size.unwrap_or(USUAL_PAGE);
    if !(1..=LARGEST_PAGE).contains(&size) {
        return Err(Code::InvalidParams.fault(format!("pageSize is from 1 to {LARGEST_PAGE}")));
    }
    let state = given(&asked.status).filter(|&state| state != ANY_STATE);
    if state.is_some_and(|state| !State::WORDS.contains(&state) && !OTHER_STATES.contains(&state)) {
        return Err(Code::InvalidParams.fault("status is not a state such as TASK_STATE_WORKING"));
    }
    let after = given(&asked.page_token).map(place_of_token).transpose()?;
    let mut tasks = visible(visit).await;
    if tasks.is_empty() && visit.host.card(&visit.caller).engines.is_empty() {
        visit.host.may_ask(&visit.caller, None, true)?;
    }
    tasks.retain(|task| {
        given(&asked.context_id).is_none_or(|session| session == task.session)
            && state.is_none_or(|state| state == task.state.as_str())
            && asked.status_timestamp_after.is_none_or(|time| task.updated >= time)
    });
    tasks.sort_by_cached_key(place);
    let rest = &tasks[after.map_or(0, |after| tasks.partition_point(|task| place(task) <= after))..];

    let (history, with_artifacts) = (asked.history_length.unwrap_or(0), asked.include_artifacts == Some(true));
    let (mut page, mut bytes) = (Vec::new(), 0);
    for summary in rest.iter().take(size) {
        let whole = if history > 0 || with_artifacts { turn::look_up(visit, &summary.id).await } else { None };
        bytes += whole.as_ref().map_or(0, |(task, _)| task.asked.text.len() + task.reply.len());
        page.push(whole.map_or_else(|| summary.document(), |(task, _)| task.document(Some(history), with_artifacts)));
        if bytes > LARGEST_MESSAGE {
            break;
        }
    }
    let next = if page.len() < rest.len() { token(&rest[page.len() - 1]) } else { String::new() };
    Ok(json!({"tasks": page, "nextPageToken": next, "pageSize": size, "totalSize": tasks.len()}))
}
