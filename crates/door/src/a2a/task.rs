//! A task: how it is stored, and how A2A shows it.

use jiff::Timestamp;
use ostler_core::{Error, ErrorKind, Result, turn::Outcome, words};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Usage;
use crate::Admitted;

const FORMAT: u8 = 1;

words! {
    pub enum State {
        Working = "TASK_STATE_WORKING",
        Completed = "TASK_STATE_COMPLETED",
        Failed = "TASK_STATE_FAILED",
        Canceled = "TASK_STATE_CANCELED",
    }
}

/// All that a listing needs.
#[derive(Clone, Serialize, Deserialize)]
pub struct Summary {
    format: u8,
    pub id: String,
    pub session: String,
    pub engine: Option<String>,
    pub state: State,
    pub updated: Timestamp,
    stop_reason: Option<String>,
    usage: Option<Value>,
    failure: Option<Failure>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Failure {
    code: String,
    kind: ErrorKind,
    message: String,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Asked {
    pub id: String,
    pub text: String,
}

/// Stored as two lines of JSON: the summary, then the message and the reply.
#[derive(Clone)]
pub struct Task {
    pub summary: Summary,
    pub asked: Asked,
    pub reply: String,
}

impl Summary {
    /// For a task with no turn in progress: if it was stored as working, the daemon that ran it is gone.
    pub fn load(stored: &[u8]) -> Option<Self> {
        let line = stored.split(|&byte| byte == b'\n').next()?;
        let mut summary = serde_json::from_slice(line).ok().filter(|summary: &Self| summary.format == FORMAT)?;
        if summary.state == State::Working {
            summary.fail("interrupted", &Error::failed("the turn was cut short by a restart").hint("send it again"));
        }
        Some(summary)
    }

    pub fn end(&mut self, outcome: Result<Outcome>) {
        self.updated = Timestamp::now();
        let Outcome { stop_reason, usage, cut_short } = match outcome {
            Ok(outcome) => outcome,
            Err(error) => return self.fail(json!(error.kind).as_str().unwrap_or_default(), &error),
        };
        match cut_short {
            _ if stop_reason == "cancelled" => self.state = State::Canceled,
            Some(error) => self.fail(&stop_reason, &error),
            None => self.state = State::Completed,
        }
        self.usage = Usage::serialize(&usage, serde_json::value::Serializer).ok();
        self.stop_reason = Some(stop_reason);
    }

    pub fn fail(&mut self, code: &str, error: &Error) {
        self.state = State::Failed;
        self.failure = Some(Failure { code: code.into(), kind: error.kind, message: error.to_string() });
    }

    fn message(&self, id: &str, role: &str, text: &str) -> Value {
        json!({"messageId": id, "contextId": self.session, "taskId": self.id, "role": role, "parts": [{"text": text}]})
    }

    fn status(&self) -> Value {
        let mut status = json!({"state": self.state, "timestamp": format!("{:.6}", self.updated)});
        if let Some(failure) = &self.failure {
            status["message"] = self.message(&format!("{}-failure", self.id), "ROLE_AGENT", &failure.message);
        }
        status
    }

    fn metadata(&self) -> Value {
        let failure = self.failure.as_ref().map(|failure| json!({"code": failure.code, "kind": failure.kind}));
        let fields = [
            ("engine", json!(self.engine)),
            ("stopReason", json!(self.stop_reason)),
            ("usage", json!(self.usage)),
            ("failure", json!(failure)),
        ];
        fields.into_iter().filter(|(_, value)| !value.is_null()).collect()
    }

    pub fn document(&self) -> Value {
        json!({"id": self.id, "contextId": self.session, "status": self.status(), "metadata": self.metadata()})
    }

    pub fn status_update(&self) -> Value {
        let (status, metadata) = (self.status(), self.metadata());
        json!({"statusUpdate": {"taskId": self.id, "contextId": self.session, "status": status, "metadata": metadata}})
    }
}

impl Task {
    pub fn new(admitted: &Admitted, asked: Asked) -> Self {
        let summary = Summary {
            format: FORMAT,
            id: super::new_id(),
            session: admitted.session.clone(),
            engine: admitted.engine.clone(),
            state: State::Working,
            updated: Timestamp::now(),
            stop_reason: None,
            usage: None,
            failure: None,
        };
        Self { summary, asked, reply: String::new() }
    }

    pub fn load(stored: &[u8]) -> Option<Self> {
        let (asked, reply) = serde_json::from_slice(stored.splitn(2, |&byte| byte == b'\n').nth(1)?).ok()?;
        Some(Self { summary: Summary::load(stored)?, asked, reply })
    }

    pub fn stored(&self) -> Vec<u8> {
        format!("{}\n{}", json!(self.summary), json!([self.asked, self.reply])).into()
    }

    pub fn has_ended(&self) -> bool {
        self.summary.state != State::Working
    }

    pub fn document(&self, history_length: Option<u32>, with_artifacts: bool) -> Value {
        let mut document = self.summary.document();
        if with_artifacts {
            document["artifacts"] = (!self.reply.is_empty()).then(|| artifact(&self.reply)).into_iter().collect();
        }
        if history_length != Some(0) {
            document["history"] = json!([self.summary.message(&self.asked.id, "ROLE_USER", &self.asked.text)]);
        }
        document
    }

    /// The reply from byte `from` on.
    pub fn artifact_update(&self, from: usize) -> Value {
        json!({"artifactUpdate": {
            "taskId": self.summary.id,
            "contextId": self.summary.session,
            "artifact": artifact(&self.reply[from..]),
            "append": from > 0,
            "lastChunk": self.has_ended(),
        }})
    }
}

fn artifact(text: &str) -> Value {
    json!({"artifactId": "reply", "name": "reply", "parts": [{"text": text}]})
}
