//! The three parts of a run: who acts, who judges and who learns.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    time::Duration,
};

use ostler_core::{Name, config::values, text::not_one_of, words};
use ostler_harness::{Problem, code::Code, deploy::Host, yaml::Node};
use serde_json::{Map, Value};

use super::{Provider, Reader};
use crate::{llm::Model, tasks::as_text};

const EXPECTED: &str = "expected";
const REQUEST: [&str; 4] = ["model", "max_tokens", "temperature", "extra_body"];

/// The user's own code.
#[derive(Clone, Debug)]
pub struct Script {
    /// A command, or a Python file alone. Words that name files are absolute.
    pub words: Vec<String>,
    pub function: Option<String>,
    pub params: Map<String, Value>,
    pub env: BTreeMap<String, String>,
}

impl Script {
    pub fn files(&self) -> impl Iterator<Item = PathBuf> {
        self.words.iter().map(PathBuf::from).filter(|path| path.is_absolute() && path.is_file())
    }

    /// The folder of the last file that it names, which is likely to hold what that file imports.
    pub fn folder(&self) -> Option<PathBuf> {
        self.files().last()?.parent().map(Path::to_owned)
    }

    pub fn code(&self) -> Code {
        let file = Path::new(&self.words[0]).file_name().unwrap_or_default().to_string_lossy().into();
        self.function
            .clone()
            .map_or_else(|| Code::Command(self.words.clone()), |function| Code::Python { file, function })
    }
}

pub enum Who {
    Model(Model),
    /// With the place that named it.
    Agent(Name, Node),
    Script(Script),
}

impl Who {
    pub fn script(&self) -> Option<&Script> {
        if let Self::Script(script) = self { Some(script) } else { None }
    }
}

pub struct Actor {
    pub who: Who,
    pub concurrency: usize,
    pub limit: Duration,
    /// The layout that the harness is deployed in, if it is not the one that goes with the agent's kind.
    pub host: Option<Host>,
}

pub struct Learner {
    /// `None` only records.
    pub who: Option<Who>,
    /// Learned lines that a rewrite loses are put back if they are missed.
    pub restore: bool,
    /// A new line may name a training task's id.
    pub memorise: bool,
}

words! {
    pub enum Match {
        Exact = "exact",
        Contains = "contains",
        Regex = "regex",
        Json = "json",
    }
}

pub struct Rule {
    pub how: Match,
    /// The task's field.
    pub expected: String,
    /// The reply's field.
    pub field: String,
    pub ignore_case: bool,
}

pub enum Judge {
    Match(Rule),
    Model { model: Model, expected: String, rubric: String },
    Script(Script),
}

impl Judge {
    /// The field of a task that holds its answer.
    pub fn expected(&self) -> &str {
        match self {
            Self::Match(Rule { expected, .. }) | Self::Model { expected, .. } => expected,
            Self::Script(_) => EXPECTED,
        }
    }

    pub fn script(&self) -> Option<&Script> {
        if let Self::Script(script) = self { Some(script) } else { None }
    }
}

enum Named {
    BuiltIn(&'static str),
    Other(Who),
}

impl Reader<'_> {
    /// Reads `SECTION.NAME`: a built-in, `file.py:function`, a command, or else a registered agent.
    fn named(&mut self, section: &str, name: &str, built_in: &[&'static str]) -> Option<Named> {
        let mut node = self.require(&format!("{section}.{name}"))?;
        let text = node.json().as_str().map(|text| text.trim().to_string()).unwrap_or_default();
        if let Some(known) = built_in.iter().find(|known| known.eq_ignore_ascii_case(&text.replace('_', "-"))) {
            return Some(Named::BuiltIn(known));
        }
        if text == "command" {
            node = self.require(&format!("{section}.params.command"))?;
        } else if let Ok(agent) = text.parse() {
            return Some(Named::Other(Who::Agent(agent, node.clone())));
        }
        let (words, function) = match text.rsplit_once(".py:") {
            Some((file, function)) => (self.python_file(node, &format!("{file}.py")), Some(function.into())),
            None => (self.command(node), None),
        };
        Some(Named::Other(Who::Script(self.script(section, words, function)?)))
    }

    fn script(
        &mut self,
        section: &str,
        words: Result<Vec<String>, Problem>,
        function: Option<String>,
    ) -> Option<Script> {
        let env: Map<_, _> = self.get(&format!("{section}.params.env")).unwrap_or_default();
        Some(Script {
            params: self.get(&format!("{section}.params")).unwrap_or_default(),
            env: env.iter().map(|(name, value)| (name.clone(), as_text(value))).collect(),
            words: self.problems.keep(words)?,
            function,
        })
    }

    fn python_file(&self, node: &Node, file: &str) -> Result<Vec<String>, Problem> {
        match self.expand(node, file)? {
            path if path.is_file() => Ok(vec![path.to_string_lossy().into()]),
            path => Err(node.problem(format!("{} is not a file", path.display()))),
        }
    }

    /// A command runs elsewhere, so a word that names a file beside the config is given its whole path.
    fn command(&self, node: &Node) -> Result<Vec<String>, Problem> {
        let mut words = match node.items() {
            Ok(items) => items.iter().map(|item| as_text(&item.json())).collect(),
            Err(_) => values::words(&node.text()?).map_err(|why| node.problem(why))?,
        };
        for (place, word) in
            words.iter_mut().enumerate().filter(|(place, word)| *place > 0 || word.contains(['/', '.']))
        {
            // A link is kept, since a virtual environment's Python is known by its own path.
            let path = self.base.join(&*word);
            if path.is_file() {
                *word = path.to_string_lossy().into();
            } else if place == 0 && word.contains('/') {
                return Err(node.problem(format!("{} is not a program", path.display())));
            }
        }
        let program = words.first().ok_or_else(|| node.problem("the command is empty"))?;
        if !Path::new(program).is_absolute() && ostler_process::sandbox::find_program(program, self.env).is_none() {
            return Err(node.problem(format!("there is no program '{program}' on PATH")));
        }
        Ok(words)
    }

    /// `llm`, with the section's `params` on top.
    fn model(&mut self, section: &str, provider: &Provider, usual: Option<&String>, more: &[&str]) -> Model {
        let (params, mut model) = (format!("{section}.params"), provider.request.clone());
        self.only(&params, &[&REQUEST, more].concat());
        self.request(&params, &mut model);
        let name = self.with(&format!("{params}.model"), |_, node| node.text()).or(usual.cloned());
        model.extend(name.map(|name| ("model".into(), name.into())));
        if !model.contains_key("model") {
            let place = self.node(section).unwrap_or(self.root);
            self.problems.add(place.problem(format!("the {section} needs a model; set llm.model or {params}.model")));
        }
        model
    }

    pub(super) fn actor(&mut self, provider: &Provider, usual_limit: Duration) -> Option<Actor> {
        self.only("agent", &["name", "params", "concurrency", "timeout_min", "host"]);
        self.only("pipeline", &["run", "params", "concurrency"]);
        let is_old = self.node("pipeline.run").is_some() && self.node("agent.name").is_none();
        let (section, name) = if is_old { ("pipeline", "run") } else { ("agent", "name") };
        let concurrency = self.count("agent.concurrency", 256).or(self.count("pipeline.concurrency", 256)).unwrap_or(4);
        let limit = self.time("agent.timeout_min", 60.0).unwrap_or(usual_limit);
        let who = match self.named(section, name, &["chat"])? {
            Named::BuiltIn(_) => Who::Model(self.model(section, provider, provider.acting_model.as_ref(), &[])),
            Named::Other(who) => who,
        };
        Some(Actor { who, concurrency, limit, host: self.word("agent.host") })
    }

    pub(super) fn learner(&mut self, provider: &Provider) -> Option<Learner> {
        self.only("evolver", &["name", "params", "resume"]);
        let named = match self.node("evolver.name") {
            Some(_) => self.named("evolver", "name", &["reflect", "record-only"])?,
            None => Named::BuiltIn("reflect"),
        };
        let (who, restore, memorise) = match named {
            Named::BuiltIn("reflect") => (
                Some(Who::Model(self.model("evolver", provider, None, &["restore", "memorise"]))),
                self.get("evolver.params.restore").unwrap_or(true),
                self.get("evolver.params.memorise").unwrap_or(false),
            ),
            Named::BuiltIn(_) => (None, false, true),
            Named::Other(Who::Script(Script { function: Some(_), .. })) => {
                let why = "a learner is not a Python function or class; give a command, such as `python3 learner.py`";
                self.problems.0.extend(self.node("evolver.name").map(|node| node.problem(why)));
                return None;
            }
            Named::Other(who) => (Some(who), false, true),
        };
        Some(Learner { who, restore, memorise })
    }

    pub(super) fn judge(&mut self, provider: &Provider) -> Option<Judge> {
        self.only("judge", &["name", "path", "params", "full_score"]);
        if let Some(node) = self.node("judge.path") {
            let function = self.with("judge.name", |_, node| node.text()).unwrap_or("score".into());
            let file = node.text().and_then(|file| self.python_file(node, &file));
            return self.script("judge", file, Some(function)).map(Judge::Script);
        }
        let built_in = [Match::WORDS, &["model"]].concat();
        let name = match self.named("judge", "name", &built_in)? {
            Named::BuiltIn(name) => name,
            Named::Other(Who::Agent(name, node)) => {
                let why = not_one_of(&name, &built_in);
                self.problems.add(node.problem(format!("{why}; for a command of one word, write [{name}]")));
                return None;
            }
            Named::Other(Who::Script(script)) => return Some(Judge::Script(script)),
            Named::Other(Who::Model(_)) => unreachable!("only a built-in is a model"),
        };
        let expected = self.get("judge.params.expected").unwrap_or(EXPECTED.into());
        let Ok(how) = name.parse() else {
            let model = self.model("judge", provider, None, &["expected", "rubric"]);
            return Some(Judge::Model { model, expected, rubric: self.get("judge.params.rubric").unwrap_or_default() });
        };
        self.only("judge.params", &["expected", "ignore_case", "field"][..if how == Match::Json { 3 } else { 2 }]);
        Some(Judge::Match(Rule {
            how,
            expected,
            field: self.get("judge.params.field").unwrap_or_default(),
            ignore_case: self.get("judge.params.ignore_case").unwrap_or(false),
        }))
    }
}
