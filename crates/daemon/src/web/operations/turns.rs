use ostler_core::{
    Context, ErrorKind, Name,
    api::Request,
    turn::{Ask, DEFAULT_SESSION, Mark, Outcome, Reaction, Update},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Call, Document, Result};
use crate::web::answers::{Feed, Message, parse};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Question {
    message: String,
    /// The conversation to go on with. A new name starts one.
    #[serde(default = "default_session")]
    session: String,
    /// Cancel the turn after this long.
    timeout_secs: Option<u64>,
    /// One of the agent's engines, in place of its default.
    engine: Option<Name>,
    /// The `begun` of a turn that a restart of the daemon cut off, to follow it again from its start.
    rejoin: Option<Mark>,
}

fn default_session() -> String {
    DEFAULT_SESSION.into()
}

fn request(call: &Call, question: Question, can_prompt: bool) -> Result<Request> {
    let Question { message, session, timeout_secs, engine, rejoin } = question;
    let ask = Ask { session, message, can_prompt, timeout_secs, rejoin, engine, rollout: None };
    Ok(Request::Ask { name: call.name()?, ask, env: call.env() })
}

#[derive(Serialize, JsonSchema)]
pub struct Reply {
    session: String,
    reply: String,
    #[serde(flatten)]
    outcome: Outcome,
}

pub async fn ask(call: Call, question: Question) -> Result<Document<Reply>> {
    let (session, mut reply) = (question.session.clone(), String::new());
    let keep = |updates: Vec<Update>| {
        reply.extend(updates.into_iter().filter_map(|it| if let Update::Text(text) = it { Some(text) } else { None }));
        true
    };
    let outcome = parse(&call.gather(request(&call, question, false)?, keep).await?)?;
    Ok(Reply { session, reply, outcome }.into())
}

pub async fn stream(call: Call, question: Question) -> Result<Feed<Update, Outcome>> {
    let exchange = call.begin(request(&call, question, true)?)?;
    let id = call.site.fleet.shared.new_id().to_string();
    call.site.turns.lock().retain(|_, turn| turn.strong_count() > 0);
    call.site.turns.lock().insert(id.clone(), exchange.messages.downgrade());
    let messages =
        |item: String| Ok(parse::<Vec<Update>>(&item)?.into_iter().map(|it| Message(None, it.into())).collect());
    Ok(Feed::of(exchange, messages).await?.located(&format!("/api/v1/turns/{id}"))?)
}

pub async fn react(call: Call, reaction: Reaction) -> Result<Document<()>> {
    let over = || ErrorKind::NotFound.error("that turn is over");
    let turn = call.site.turns.lock().get(call.segment("id")).and_then(|turn| turn.upgrade()).ok_or_else(over)?;
    turn.send(serde_json::to_value(reaction).cannot("pass the reaction on")?).await.map_err(|_| over())?;
    Ok(().into())
}
