use std::{fmt, path::Path};

use ostler_core::Error;
use serde::{Deserialize, Serialize};

/// Something wrong with a file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Problem {
    /// Relative to the harness. Empty when no one file is at fault.
    #[serde(default)]
    pub path: String,
    pub line: Option<u64>,
    pub problem: String,
}

impl Problem {
    pub fn new(path: &str, problem: impl fmt::Display) -> Self {
        Self { path: path.into(), line: None, problem: problem.to_string() }
    }

    pub fn at(self, line: u64) -> Self {
        Self { line: Some(line), ..self }
    }

    /// With a path that an editor can open.
    pub fn under(mut self, folder: &Path) -> Self {
        let path = if self.path.is_empty() { folder.into() } else { folder.join(&self.path) };
        self.path = path.display().to_string();
        self
    }

    /// One error that lists the problems below `headline`.
    pub fn refuse(headline: impl fmt::Display, problems: impl IntoIterator<Item = Self>) -> Error {
        let lines: String = problems.into_iter().map(|problem| format!("\n  {problem}")).collect();
        Error::failed(format!("{headline}:{lines}"))
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            _ if self.path.is_empty() => f.write_str(&self.problem),
            Some(line) => write!(f, "{}:{line}: {}", self.path, self.problem),
            None => write!(f, "{}: {}", self.path, self.problem),
        }
    }
}

impl From<Problem> for Error {
    fn from(problem: Problem) -> Self {
        Self::failed(problem)
    }
}

/// Gathers problems, so that one run reports them all.
#[derive(Debug, Default)]
pub struct Problems(pub Vec<Problem>);

impl Problems {
    pub fn add(&mut self, problem: Problem) {
        self.0.push(problem);
    }

    pub fn keep<T>(&mut self, result: Result<T, Problem>) -> Option<T> {
        result.map_err(|problem| self.add(problem)).ok()
    }
}
