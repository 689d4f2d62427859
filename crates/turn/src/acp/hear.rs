//! Reading the lines of a conversation, in both directions.

use std::fmt;

use agent_client_protocol_schema::v1::{self as acp, PermissionOptionKind as Kind};
use ostler_core::{
    documents::{ContextCost, ContextUsage},
    text::excerpt,
    turn::{Hello, Question},
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, value::RawValue};

use super::say::PROMPT;

/// A line from the agent.
#[derive(Debug)]
pub enum Heard {
    /// With no id, the agent could not read a request.
    Answer {
        id: Option<u64>,
        result: Result<Value, Failure>,
    },
    Question(Question),
    Text {
        session: String,
        text: String,
    },
    Tool {
        session: String,
        id: String,
        title: Option<String>,
        end: Option<&'static str>,
    },
    /// A word to the user that is no part of the reply.
    Notice(String),
    Context(ContextUsage),
    /// Not a JSON-RPC message. `broken` means that it looks like a damaged one, not like stray output.
    Noise {
        broken: bool,
    },
    Other,
}

/// A line from Ostler.
#[derive(Debug, PartialEq)]
pub enum Said {
    Prompt { id: u64, session: String },
    Request { id: u64 },
    Answer { id: Value, option: Option<String> },
    Other,
}

#[derive(Clone, Debug)]
pub struct Failure {
    pub needs_authentication: bool,
    pub message: String,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

#[derive(Deserialize)]
struct Envelope<'a> {
    id: Option<Value>,
    method: Option<String>,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
    result: Option<Value>,
    error: Option<Value>,
}

impl Envelope<'_> {
    fn params<T: DeserializeOwned>(&self) -> Option<T> {
        serde_json::from_str(self.params?.get()).ok()
    }

    /// Some agents send a number back as a string.
    fn number(&self) -> Option<u64> {
        self.id.as_ref().and_then(|id| id.as_u64().or_else(|| id.as_str()?.parse().ok()))
    }
}

pub fn hear(line: &[u8]) -> Heard {
    let line = ostler_core::json::mend(line);
    let line = line.trim_ascii();
    let broken = line.starts_with('{');
    let Some(message) = broken.then(|| serde_json::from_str::<Envelope<'_>>(line).ok()).flatten() else {
        return if line.is_empty() { Heard::Other } else { Heard::Noise { broken } };
    };
    match (message.method.as_deref(), &message.id) {
        (Some(method), Some(id)) => Heard::Question(question(id.clone(), method, &message)),
        (Some("session/update"), None) => update(&message).unwrap_or(Heard::Other),
        (Some(_), None) => Heard::Other,
        (None, None) if message.error.as_ref().is_none_or(|error| !error["code"].is_number()) => {
            Heard::Noise { broken: false }
        }
        (None, Some(_)) if message.number().is_none() => Heard::Noise { broken },
        (None, _) => Heard::Answer {
            id: message.number(),
            result: message.error.as_ref().map_or(Ok(message.result.unwrap_or_default()), |error| Err(failure(error))),
        },
    }
}

fn failure(error: &Value) -> Failure {
    let code = serde_json::from_value(error["code"].clone()).ok();
    let data = Some(&error["data"]).filter(|data| !data.is_null()).map(|data| format!(" {data}")).unwrap_or_default();
    let mut message = format!("{}{data}", error["message"].as_str().unwrap_or("an error with no message"));
    message.truncate(message.floor_char_boundary(4000));
    Failure { needs_authentication: matches!(code, Some(acp::ErrorCode::AuthRequired)), message }
}

fn question(id: Value, method: &str, message: &Envelope<'_>) -> Question {
    let is_permission = method == "session/request_permission";
    let unread = Question { id, is_permission, title: excerpt(method).into(), allow: None, deny: None };
    let Some(request) = message.params::<acp::RequestPermissionRequest>().filter(|_| is_permission) else {
        return unread;
    };
    // The narrowest option is taken, so that one answer never settles later questions.
    let option = |kinds: [Kind; 2]| {
        let of_kind = |kind| request.options.iter().find(|option| option.kind == kind);
        kinds.into_iter().find_map(of_kind).map(|option| option.option_id.to_string())
    };
    let (allow, deny) = (option([Kind::AllowOnce, Kind::AllowAlways]), option([Kind::RejectOnce, Kind::RejectAlways]));
    let fields = request.tool_call.fields;
    let title = fields.title.unwrap_or_else(|| request.tool_call.tool_call_id.to_string());
    let mut title = fields.raw_input.iter().fold(title, |title, input| format!("{title} {input}"));
    if title.len() > 2000 {
        title = format!("{}…", &title[..title.floor_char_boundary(2000)]);
    }
    Question { title, allow, deny, ..unread }
}

fn update(message: &Envelope<'_>) -> Option<Heard> {
    let notification: acp::SessionNotification = message.params()?;
    let session = notification.session_id.to_string();
    let end = |status| match status {
        acp::ToolCallStatus::Completed => Some("completed"),
        acp::ToolCallStatus::Failed => Some("failed"),
        _ => None,
    };
    Some(match notification.update {
        acp::SessionUpdate::AgentMessageChunk(chunk) => {
            let text = match chunk.content {
                acp::ContentBlock::Text(content) => content.text,
                acp::ContentBlock::ResourceLink(link) => link.uri,
                _ => "[content that is not text]".into(),
            };
            Heard::Text { session, text }
        }
        acp::SessionUpdate::ToolCall(call) => {
            Heard::Tool { session, id: call.tool_call_id.to_string(), title: Some(call.title), end: end(call.status) }
        }
        acp::SessionUpdate::ToolCallUpdate(call) => {
            let (id, fields) = (call.tool_call_id.to_string(), call.fields);
            Heard::Tool { session, id, title: fields.title, end: fields.status.and_then(end) }
        }
        acp::SessionUpdate::Notice(acp::Notice { title, description, .. }) => {
            Heard::Notice(description.iter().fold(title, |title, more| format!("{title}: {more}")).replace('\n', " "))
        }
        acp::SessionUpdate::UsageUpdate(usage) => {
            let cost = |cost: acp::Cost| ContextCost {
                amount: cost.amount.to_string(),
                currency: excerpt(&cost.currency).into(),
            };
            Heard::Context(ContextUsage { used: Some(usage.used), size: Some(usage.size), cost: usage.cost.map(cost) })
        }
        _ => return None,
    })
}

pub fn recall(line: &[u8]) -> Said {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct InSession {
        session_id: String,
    }
    let Ok(message) = serde_json::from_slice::<Envelope<'_>>(line) else { return Said::Other };
    match (message.method.as_deref(), message.number()) {
        (Some(PROMPT), Some(id)) => {
            message.params().map_or(Said::Other, |it: InSession| Said::Prompt { id, session: it.session_id })
        }
        (Some(_), Some(id)) => Said::Request { id },
        (Some(_), None) => Said::Other,
        (None, _) => Said::Answer {
            option: message.result.as_ref().and_then(|result| result["outcome"]["optionId"].as_str()).map(String::from),
            id: message.id.unwrap_or_default(),
        },
    }
}

/// Reads the answer to `initialize`.
pub fn hello(result: Value) -> Result<Hello, String> {
    if result["protocolVersion"] != 1 {
        return Err(format!(
            "it speaks ACP version {}, and Ostler speaks 1",
            excerpt(&result["protocolVersion"].to_string())
        ));
    }
    let response: acp::InitializeResponse = serde_json::from_value(result).map_err(|error| error.to_string())?;
    // The other kind of method needs a person at a terminal.
    let methods = response.auth_methods.iter().filter(|method| matches!(method, acp::AuthMethod::Agent(_)));
    let auth_methods = methods.map(|method| method.id().to_string()).collect();
    Ok(Hello { loads_sessions: response.agent_capabilities.load_session, auth_methods })
}

/// Reads the answer to `session/new`.
pub fn session_id(result: Value) -> Option<String> {
    serde_json::from_value::<acp::NewSessionResponse>(result).ok().map(|response| response.session_id.to_string())
}

/// Reads the answer to `session/prompt`. Reasons that are newer than this program pass as they are.
pub fn stop_reason(result: &Value) -> Option<String> {
    result["stopReason"].as_str().map(|reason| excerpt(reason).into())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::{super::say, *};

    #[test]
    fn a_refusal_names_the_option_id_and_keeps_a_string_request_id() {
        let options = json!([
            { "optionId": "forever", "name": "Always", "kind": "allow_always" },
            { "optionId": "once", "name": "Yes", "kind": "allow_once" },
            { "optionId": "no", "name": "No", "kind": "reject_once" },
        ]);
        let params = json!({ "sessionId": "s", "toolCall": { "toolCallId": "t", "title": "rm" }, "options": options });
        let line = json!({ "id": "q-1", "method": "session/request_permission", "params": params }).to_string();
        let Heard::Question(question) = hear(line.as_bytes()) else { panic!("not a question") };
        assert_eq!(question.allow.as_deref(), Some("once"));
        let answer = say::answer(&question, question.deny.as_deref());
        assert_eq!(recall(answer.as_bytes()), Said::Answer { id: "q-1".into(), option: Some("no".into()) });
    }

    #[test]
    fn stray_json_is_not_an_answer() {
        for line in [r#"{"level":"warn","error":"disk"}"#, "[1,2,3,4,5]", "Loading..."] {
            assert!(matches!(hear(line.as_bytes()), Heard::Noise { broken: false }), "{line}");
        }
    }

    #[test]
    fn half_a_character_loses_no_text_and_no_answer() {
        let update = r#"{"sessionUpdate":"agent_message_chunk","content":{"type":"text","text":"cut \ud83d"}}"#;
        let line = format!(r#"{{"method":"session/update","params":{{"sessionId":"s","update":{update}}}}}"#);
        assert!(matches!(hear(line.as_bytes()), Heard::Text { text, .. } if text == "cut �"));
        let failure = hear(br#"{"id":1,"error":{"code":1,"message":"\ude00"}}"#);
        assert!(matches!(failure, Heard::Answer { id: Some(1), result: Err(_) }));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]
        #[test]
        fn any_prompt_is_one_line_and_any_cut_of_it_is_noise(id: u64, session: String, text in "(?s).*", cut: prop::sample::Index) {
            let line = say::prompt(&session, &text).line(id);
            prop_assert_eq!(line.matches('\n').count(), 1);
            prop_assert_eq!(recall(line.as_bytes()), Said::Prompt { id, session });
            let is_noise = matches!(hear(&line.as_bytes()[..1 + cut.index(line.len() - 2)]), Heard::Noise { broken: true });
            prop_assert!(is_noise);
        }
    }
}
