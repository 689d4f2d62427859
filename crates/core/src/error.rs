use std::fmt::{self, Display};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What sort of failure it was. The discriminant is the command line's exit code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ErrorKind {
    Failed = 1,
    /// A bad argument, name or key.
    Usage = 2,
    NotFound = 3,
    /// The agent's state does not allow it.
    Conflict = 4,
    /// The agent's adapter does not allow it.
    Unsupported = 5,
    TimedOut = 6,
    /// A budget cut the work short.
    Budget = 7,
}

impl ErrorKind {
    pub fn error(self, message: impl Display) -> Error {
        Error { kind: self, message: message.to_string(), hint: None }
    }
}

/// What failed and why, and what to do next.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
    pub hint: Option<String>,
}

impl Error {
    pub fn failed(message: impl Display) -> Self {
        ErrorKind::Failed.error(message)
    }

    /// A limit is a conflict to `start`, but to `run` and `ask` it is the budget that ends the work.
    pub fn at_a_limit(self) -> Self {
        if self.kind == ErrorKind::Conflict { Self { kind: ErrorKind::Budget, ..self } } else { self }
    }

    pub fn hint(mut self, hint: impl Display) -> Self {
        self.hint = Some(hint.to_string());
        self
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.hint.iter().try_for_each(|hint| write!(f, "; {hint}"))
    }
}

impl std::error::Error for Error {}

pub trait Context<T> {
    /// Turns any failure into "cannot `action`: cause".
    fn cannot(self, action: impl Display) -> Result<T>;
}

impl<T, E: Display> Context<T> for Result<T, E> {
    fn cannot(self, action: impl Display) -> Result<T> {
        self.map_err(|cause| Error::failed(format!("cannot {action}: {cause}")))
    }
}
