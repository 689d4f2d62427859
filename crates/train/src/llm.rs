//! One chat completion, through the meter.

use std::time::Duration;

use ostler_core::{
    Error,
    api::{Env, secret_in},
    text::excerpt,
};
use ostler_process::Masker;
use serde_json::{Map, Value, json};

use crate::{
    Stop,
    config::{Config, Who},
    search::{Flow, Halt},
};

const LARGEST_REPLY: u64 = 16 << 20;
/// The waits, in seconds, before a call is sent again to a provider that is busy or down.
const WAITS: [u64; 4] = [1, 2, 4, 8];
pub const KEY: &str = "OPENAI_API_KEY";
pub const BASE_URL: &str = "OPENAI_BASE_URL";

pub struct Llm {
    agent: ureq::Agent,
    url: String,
    key: String,
    /// Hides every secret variable, since a command inherits them all.
    pub keys: Masker,
    stop: Stop,
}

/// The model's name, and whatever else goes into each request.
pub type Model = Map<String, Value>;

pub struct Reply {
    pub text: String,
    pub is_cut_short: bool,
}

struct Answer {
    status: u16,
    wait: Option<u64>,
    body: String,
}

impl Llm {
    pub fn new(run: &Config, env: &Env, stop: Stop) -> Self {
        let concurrency = run.actor.concurrency;
        let value = |name| env.value(name).unwrap_or_default().to_string_lossy().trim().to_string();
        let config = ureq::Agent::config_builder().proxy(None).http_status_as_error(false).max_redirects(0);
        let config = config.max_idle_connections(concurrency).max_idle_connections_per_host(concurrency);
        let scripts = [run.actor.who.script(), run.judge.script(), run.learner.who.as_ref().and_then(Who::script)];
        let added = scripts.into_iter().flatten().flat_map(|script| &script.env);
        let added = added.filter_map(|(name, value)| secret_in(name, value)).map(String::from);
        let keys: Vec<String> = env.secrets().chain(added).filter(|key| !is_placeholder(key)).collect();
        let url = value(BASE_URL) + "/chat/completions";
        Self { agent: config.build().into(), url, key: value(KEY), keys: Masker::new(&keys), stop }
    }

    /// The inner error is this request's own fault. One that every request would meet halts the run, so that an
    /// outage is never scored as wrong answers.
    pub fn complete(&self, model: &Model, system: &str, user: &str, limit: Duration) -> Flow<Result<Reply, String>> {
        let system = (!system.trim().is_empty()).then(|| json!({"role": "system", "content": system}));
        let mut request = model.clone();
        request
            .insert("messages".into(), system.into_iter().chain([json!({"role": "user", "content": user})]).collect());
        let (request, mut waits) = (Value::from(request).to_string(), WAITS.into_iter());
        loop {
            let (why, asked) = match self.send(request.clone(), limit)? {
                Err(ureq::Error::Timeout(_)) => return Ok(Err(format!("no reply within {} s", limit.as_secs()))),
                Err(error) => (format!("the model call failed: {error}"), None),
                Ok(Answer { status, wait, body }) => {
                    let body = ostler_core::json::parse(&body).unwrap_or(Value::String(body));
                    match status {
                        200..300 => return Ok(reply(&body).ok_or_else(|| self.describe(status, &body))),
                        400 | 413 | 422 => return Ok(Err(self.describe(status, &body))),
                        408 | 409 | 429 | 500.. => (self.describe(status, &body), wait),
                        _ => return Err(failed(self.describe(status, &body))),
                    }
                }
            };
            let wait = waits.next().ok_or_else(|| failed(why))?;
            self.stop.sleep(Duration::from_secs(asked.unwrap_or(wait).min(60)))?;
        }
    }

    fn send(&self, body: String, limit: Duration) -> Flow<Result<Answer, ureq::Error>> {
        let mut request = self.agent.post(&self.url).config().timeout_global(Some(limit)).build();
        if !self.key.is_empty() {
            request = request.header("authorization", format!("Bearer {}", self.key));
        }
        self.stop.race(move || {
            let mut response = request.content_type("application/json").send(body)?;
            let wait = response.headers().get("retry-after").and_then(|wait| wait.to_str().ok()?.parse().ok());
            let body = response.body_mut().with_config().limit(LARGEST_REPLY).lossy_utf8(true).read_to_string()?;
            Ok(Answer { status: response.status().as_u16(), wait, body })
        })
    }

    pub fn masked(&self, text: &str) -> String {
        self.keys.mask_str(text)
    }

    pub fn holds_key(&self, bytes: &[u8]) -> bool {
        *self.keys.mask(bytes) != *bytes
    }

    fn describe(&self, status: u16, body: &Value) -> String {
        let said = self.masked(&crate::tasks::as_text(body.pointer("/error/message").unwrap_or(body)));
        format!("the model call got {status}: {}", if status == 402 { said.as_str().into() } else { excerpt(&said) })
    }
}

/// Local providers are given a word, such as `anything`, that any text may hold.
fn is_placeholder(key: &str) -> bool {
    key.len() < if key.bytes().all(|byte| byte.is_ascii_lowercase()) { 16 } else { 8 }
}

fn failed(why: String) -> Halt {
    Error::failed(why).hint("check `llm` in the config; the same command resumes the run").into()
}

fn reply(body: &Value) -> Option<Reply> {
    let choice = body.pointer("/choices/0")?;
    let text = match &choice.get("message")?["content"] {
        Value::Array(parts) => parts.iter().filter_map(|part| part["text"].as_str()).collect(),
        content => content.as_str().unwrap_or_default().into(),
    };
    Some(Reply { text, is_cut_short: choice["finish_reason"] == "length" })
}
