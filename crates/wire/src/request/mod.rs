//! A metered call before it is sent.

mod cap;
mod input;
mod settings;

use std::fmt;
use std::ops::Range;

use bytes::Bytes;
use ostler_core::usage::MAX_COUNT;

use crate::endpoint::{fold, model_in_path, segments};
use crate::json::{Key, Malformed, Scanner, Token, Visitor};
use crate::{Format, ServiceTier};
use input::Survey;
use settings::{Edit, Settings, Value};

const MAX_MODEL_BYTES: usize = 1024;

/// Why a request cannot be metered. It never quotes the body.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum BadRequest {
    Malformed {
        offset: usize,
    },
    NotAnObject,
    /// Servers disagree on which of two members with one name counts.
    Repeated(&'static str),
    Miscased,
    Invalid(&'static str),
}

impl fmt::Display for BadRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Malformed { offset } => write!(
                f,
                "the request body is not valid JSON, or is nested over {} deep, at byte {offset}",
                crate::json::MAX_DEPTH
            ),
            Self::NotAnObject => write!(f, "the request body must be one JSON object"),
            Self::Repeated(name) => write!(f, "the request sets `{name}` more than once"),
            Self::Miscased => write!(f, "the name of a request setting is in the wrong letter case"),
            Self::Invalid(name) => write!(f, "the request's `{name}` has an invalid value"),
        }
    }
}

impl std::error::Error for BadRequest {}

pub struct Request {
    pub(crate) format: Format,
    pub(crate) input: Survey,
    pub(crate) service_tier: ServiceTier,
    body: Bytes,
    settings: Settings,
    model: String,
    input_estimate: u64,
    choices: u64,
    takes_cap: bool,
}

#[derive(Default)]
struct Findings {
    settings: Settings,
    input: Survey,
    model: String,
    model_is_invalid: bool,
    service_tier: ServiceTier,
}

impl Visitor for Findings {
    #[inline]
    fn visit(&mut self, path: &[Key], token: Token<'_>, span: Range<usize>) {
        self.settings.note(path, token, span);
        self.input.note(path, token);
        match (path, token) {
            ([Key::Model], Token::String(text)) => match text.decode() {
                Some(model) if model.len() <= MAX_MODEL_BYTES => self.model = model.into_owned(),
                _ => self.model_is_invalid = true,
            },
            ([Key::ServiceTier], Token::String(text)) => {
                self.service_tier = ServiceTier::named(text.decode().unwrap_or_default().as_bytes());
            }
            _ => {}
        }
    }
}

impl Request {
    pub fn parse(format: Format, path: &str, body: Bytes) -> Result<Request, BadRequest> {
        let (mut scanner, mut findings) = (Scanner::default(), Findings::default());
        scanner.feed(&body, &mut findings).map_err(|Malformed(offset)| BadRequest::Malformed { offset })?;
        let Findings { mut settings, input, mut model, model_is_invalid, service_tier } = findings;
        if settings.get(&[]) != Value::Object {
            return Err(BadRequest::NotAnObject);
        }
        if !scanner.is_between_values() {
            return Err(BadRequest::Malformed { offset: body.len() });
        }
        if let Some(ambiguity) = settings.ambiguity.take() {
            return Err(ambiguity);
        }
        if model_is_invalid {
            return Err(BadRequest::Invalid("model"));
        }
        // Google goes by the path, whatever the body says.
        if model.is_empty() || path.contains([':', '%']) && !matches!(format, Format::Chat | Format::Responses) {
            model = model_in_path(path).unwrap_or(model);
        }
        let choices = count_choices(format, &settings, &input)?;
        let is_compaction = format == Format::Responses && segments(&fold(path)).last() == Some(&"compact");
        let takes_cap = !format.embeds() && !is_compaction;
        let input_estimate = input.estimate(&model).min(MAX_COUNT);
        Ok(Request { format, input, service_tier, body, settings, model, input_estimate, choices, takes_cap })
    }

    /// From the body or the path; empty if neither names one.
    pub fn model(&self) -> &str {
        &self.model
    }

    /// On the high side, except for input that the request only refers to.
    pub fn input_estimate(&self) -> u64 {
        self.input_estimate
    }

    /// How many outputs the cap applies to. At least 1.
    pub fn choices(&self) -> u64 {
        self.choices
    }

    /// Whether the model may read more than the body shows: stored state, files, recordings or server-side tools.
    pub fn refers_to_input(&self) -> bool {
        self.input.refers
    }

    /// Whether the reply comes before the work is done, and so holds no usage.
    pub fn background(&self) -> bool {
        self.outlives_connection() && !self.is_on(&[Key::Stream])
    }

    /// Whether the provider goes on working, and billing, once the connection has closed.
    pub fn outlives_connection(&self) -> bool {
        self.format == Format::Responses && self.is_on(&[Key::Background])
    }

    /// False for embeddings and compaction, which have no cap field: `body` then ignores its `cap`.
    pub fn takes_cap(&self) -> bool {
        self.takes_cap
    }

    /// The body to send to `host`, in pieces. It asks for usage where a stream would have none. A `cap` is added,
    /// or replaces any higher one.
    pub fn body(&self, cap: Option<u64>, host: &str) -> Vec<Bytes> {
        let mut edits = cap.filter(|_| self.takes_cap).map(|cap| self.cap_edits(cap, host)).unwrap_or_default();
        edits.extend(self.cap_name_edit(host));
        if self.adds_usage_option() {
            edits.push(self.set(&[Key::StreamOptions, Key::IncludeUsage], true));
        }
        settings::apply(&self.body, edits)
    }

    pub(crate) fn adds_usage_option(&self) -> bool {
        matches!(self.format, Format::Chat | Format::Completions)
            && self.is_on(&[Key::Stream])
            && !self.is_on(&[Key::StreamOptions, Key::IncludeUsage])
    }

    fn is_on(&self, path: &[Key]) -> bool {
        self.settings.get(path) == Value::True
    }

    fn set(&self, path: &[Key], json: impl fmt::Display) -> Edit {
        self.settings.set(&self.body, path, json.to_string())
    }
}

fn count_choices(format: Format, settings: &Settings, input: &Survey) -> Result<u64, BadRequest> {
    let count = |path: &[Key]| match settings.get(path) {
        Value::Null => Ok(1),
        Value::Count(count) => Ok(count.max(1)),
        // Some servers would read "8" as 8.
        _ => Err(BadRequest::Invalid(path[path.len() - 1].name())),
    };
    let choices = match format {
        Format::Chat | Format::Completions => {
            count(&[Key::N])?.max(count(&[Key::BestOf])?).saturating_mul(input.prompts.max(1))
        }
        Format::Gemini => count(&[Key::GenerationConfig, Key::CandidateCount])?,
        _ => 1,
    };
    Ok(choices.min(MAX_COUNT))
}
