//! How a manifest or a config names code.

use std::fmt;

use ostler_core::text::excerpt;

use crate::{Problem, yaml::Node};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Code {
    Python {
        file: String,
        function: String,
    },
    /// Never empty.
    Command(Vec<String>),
}

impl Code {
    /// `file.py:function`, a command line (split as a shell would, but not run by one), or a list of its words.
    pub fn read(node: &Node) -> Result<Self, Problem> {
        match node.items() {
            Ok([_, ..]) => node.items()?.iter().map(Node::text).collect::<Result<_, _>>().map(Self::Command),
            _ => node.text()?.parse().map_err(|why| node.problem(why)),
        }
    }

    pub fn file(&self) -> Option<&str> {
        match self {
            Self::Python { file, .. } => Some(file),
            Self::Command(_) => None,
        }
    }
}

impl std::str::FromStr for Code {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_identifier = |name: &str| !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || c == '_');
        if let Some((file, function)) = text.trim().rsplit_once(".py:").filter(|(_, name)| is_identifier(name)) {
            return Ok(Self::Python {
                file: format!("{}.py", file.trim_start_matches("./")),
                function: function.into(),
            });
        }
        match shlex::split(text).ok_or("has a quote that is not closed")? {
            words if words.is_empty() => Err("is blank"),
            words if !words[0].contains('/') && words[0].trim_end_matches(':').ends_with(".py") => {
                Err("name the function too, as file.py:function")
            }
            words => Ok(Self::Command(words)),
        }
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Python { file, function } => write!(f, "{file}:{function}"),
            Self::Command(words) => write!(f, "`{}`", excerpt(&words.join(" "))),
        }
    }
}
