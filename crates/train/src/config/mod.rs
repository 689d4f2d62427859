//! `run.yaml`, with its overrides.

mod parts;
mod provider;
mod reader;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    time::Duration,
};

use ostler_core::{Context, Result, api::Env, money::Micros, words};
use ostler_harness::{Problem, Problems, yaml};
use ostler_process::files;
use reader::Reader;
use serde_json::Value;
use yaml::Node;

pub use self::{
    parts::{Actor, Judge, Learner, Match, Rule, Script, Who},
    provider::{Key, Provider},
};

const SECTIONS: [&str; 15] = [
    "template",
    "start_from",
    "task_info",
    "data",
    "agent",
    "pipeline",
    "judge",
    "evolver",
    "evolver_access",
    "sandbox",
    "model",
    "llm",
    "backends",
    "trainer",
    "eval",
];

pub struct Config {
    pub(crate) root: Node,
    /// The folder that paths are relative to.
    pub(crate) base: PathBuf,
    pub(crate) env: Env,
    pub(crate) template: Place,
    pub(crate) start_from: Option<Place>,
    pub(crate) task_info: Option<PathBuf>,
    pub(crate) data: Data,
    pub(crate) actor: Actor,
    pub(crate) judge: Judge,
    pub(crate) full_score: f64,
    pub(crate) learner: Learner,
    pub(crate) provider: Provider,
    pub(crate) sandbox: Confinement,
    pub(crate) trainer: Trainer,
    pub(crate) repeats: usize,
}

/// A folder if there is one at `path`, and else whatever `name` names.
pub struct Place {
    pub name: String,
    pub path: PathBuf,
    pub node: Node,
}

pub enum Ids {
    File(PathBuf),
    Listed(Vec<Node>),
}

pub struct Data {
    pub tasks: PathBuf,
    pub train: Ids,
    pub val: Ids,
    pub test: Ids,
    pub must_not_regress: Ids,
    pub step_size: usize,
    pub shuffle: Option<u64>,
}

words! {
    pub enum Enforce {
        Required = "required",
        BestEffort = "best_effort",
    }
}

words! {
    pub enum Reach {
        Open = "open",
        Isolated = "isolated",
        Restricted = "restricted",
        None = "none",
    }
}

words! {
    pub enum Resume {
        Auto = "auto",
        Disable = "disable",
    }
}

pub struct Confinement {
    pub enabled: bool,
    pub enforce: Enforce,
    pub network: Reach,
    pub read: Vec<PathBuf>,
    /// The variables to pass in, if not all.
    pub env: Option<Vec<String>>,
}

#[derive(Clone, Copy, Default)]
pub struct Budget {
    pub usd: Option<Micros>,
    pub tokens: Option<u64>,
    pub time: Option<Duration>,
    pub rollouts: Option<usize>,
}

pub struct Trainer {
    pub run_name: Option<String>,
    pub output_dir: PathBuf,
    pub tree_dir: PathBuf,
    /// `None` goes on until `budget.rollouts` is used.
    pub epochs: Option<usize>,
    pub allow_early_stop: bool,
    pub resume: Resume,
    pub budget: Budget,
    /// For a learner's step, a judge, and a rollout that has no limit of its own.
    pub call_limit: Duration,
}

impl Reader<'_> {
    fn data(&mut self) -> Option<Data> {
        let keys = ["tasks", "train", "val", "test", "must_not_regress", "step_size", "shuffle", "shuffle_seed"];
        self.only("data", &keys);
        let [train, val, test, must_not_regress] = ["train", "val", "test", "must_not_regress"].map(|split| {
            let ids = self.with(&format!("data.{split}"), |this, node| match node.items() {
                Ok(ids) => Ok(Ids::Listed(ids.to_vec())),
                Err(_) => this.expand(node, &node.text()?).map(Ids::File),
            });
            ids.unwrap_or(Ids::Listed(Vec::new()))
        });
        let step_size = self.count("data.step_size", 100_000).unwrap_or(8);
        let seed = self.get("data.shuffle_seed").unwrap_or(0);
        let shuffle = self.get("data.shuffle").unwrap_or(true).then_some(seed);
        self.require("data")?;
        self.require("data.tasks").zip(self.require("data.train"))?;
        Some(Data { tasks: self.path("data.tasks")?, train, val, test, must_not_regress, step_size, shuffle })
    }

    fn sandbox(&mut self) -> Confinement {
        let keys = ["enabled", "enforce", "network", "read", "env", "allow", "packages", "audit", "profiles"];
        self.only("sandbox", &keys);
        self.only("evolver_access", &["environment", "tools", "send_material_out"]);
        self.refuse("sandbox.allow", "set sandbox.network to open");
        self.refuse("sandbox.packages", "install them first, and list their folder in sandbox.read");
        self.refuse("sandbox.audit", "remove it");
        self.refuse("sandbox.profiles", "one sandbox serves every role");
        self.refuse("evolver_access.tools", "a learner that is a command can run its own");
        Confinement {
            enabled: self.get("sandbox.enabled").unwrap_or(true),
            enforce: self.word("sandbox.enforce").unwrap_or(Enforce::Required),
            network: self.word("sandbox.network").unwrap_or(Reach::Isolated),
            read: [self.paths("sandbox.read"), self.paths("evolver_access.environment")].concat(),
            env: self.get("sandbox.env"),
        }
    }

    fn trainer(&mut self) -> Trainer {
        let keys = ["run_name", "output_dir", "tree_dir", "epochs", "budget", "resume_mode", "call_timeout_min"];
        self.only("trainer", &[&keys[..], &["allow_early_stop", "save_freq"]].concat());
        self.only("trainer.save_freq", &["steps", "epochs"]);
        self.only("trainer.budget", &["usd", "tokens", "hours", "rollouts"]);
        let budget = Budget {
            usd: self.dollars("trainer.budget.usd"),
            tokens: self.count("trainer.budget.tokens", 1 << 50).map(|tokens| tokens as u64),
            time: self.time("trainer.budget.hours", 3600.0),
            rollouts: self.count("trainer.budget.rollouts", 100_000_000),
        };
        let output_dir = self.path("trainer.output_dir").unwrap_or_else(|| self.base.join("runs"));
        Trainer {
            run_name: self.with("trainer.run_name", |_, node| run_name(node)),
            tree_dir: self.path("trainer.tree_dir").unwrap_or_else(|| output_dir.join("trees")),
            output_dir,
            epochs: self.count("trainer.epochs", 1_000_000).or(budget.rollouts.is_none().then_some(1)),
            allow_early_stop: self.get("trainer.allow_early_stop").unwrap_or(false),
            resume: self.word("trainer.resume_mode").unwrap_or(Resume::Auto),
            budget,
            call_limit: self.time("trainer.call_timeout_min", 60.0).unwrap_or(Duration::from_secs(3600)),
        }
    }
}

/// It names a folder and a git branch.
fn run_name(node: &Node) -> Result<String, Problem> {
    let name = crate::tasks::as_text(&node.json());
    let is_plain = name.len() <= 81
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c));
    if !is_plain || name.contains("..") || name.ends_with('.') || name.ends_with(".lock") {
        return Err(
            node.problem("must be up to 81 letters, digits, _, - and single dots, and start with a letter or digit")
        );
    }
    if ["root", "trees", "HEAD"].contains(&&*name) {
        Err(node.problem("is reserved; choose another"))
    } else {
        Ok(name)
    }
}

impl Config {
    /// `None` if too much is missing to go on. Whatever is wrong is added to `problems`.
    pub fn read(file: &Path, overrides: &[String], env: Env, problems: &mut Problems) -> Result<Option<Self>> {
        let text = files::read_text(file, yaml::LARGEST as u64).cannot("read the config")?;
        let base = std::path::absolute(file).and_then(|file| file.with_file_name("").canonicalize());
        let base = base.cannot("find the config's folder")?;
        let Some(mut root) = problems.keep(Node::parse(&file.to_string_lossy(), text.as_bytes())) else {
            return Ok(None);
        };
        problems.0.extend(overrides.iter().filter_map(|setting| root.set(setting).err()));
        problems.only(&root, &SECTIONS);
        let mut reader = Reader { root: &root, base: &base, env: &env, problems };
        reader.only("eval", &["repeats"]);
        let template = reader.require("template").and_then(|_| reader.place("template"));
        let (start_from, task_info, data) = (reader.place("start_from"), reader.path("task_info"), reader.data());
        let (sandbox, trainer, provider) = (reader.sandbox(), reader.trainer(), reader.provider());
        let (actor, judge) = (reader.actor(&provider, trainer.call_limit), reader.judge(&provider));
        let (learner, repeats) = (reader.learner(&provider), reader.count("eval.repeats", 1000).unwrap_or(1));
        let full_score = reader.get("judge.full_score").unwrap_or(1.0);
        let (Some(template), Some(data), Some(actor), Some(judge), Some(learner)) =
            (template, data, actor, judge, learner)
        else {
            return Ok(None);
        };
        Ok(Some(Self {
            root,
            base,
            env,
            template,
            start_from,
            task_info,
            data,
            actor,
            judge,
            full_score,
            learner,
            provider,
            sandbox,
            trainer,
            repeats,
        }))
    }

    /// A problem at a key, or as near to it as was given.
    pub(crate) fn problem(&self, key: &str, why: impl std::fmt::Display) -> Problem {
        key.split('.').fold(&self.root, |node, name| node.get(name).unwrap_or(node)).problem(why)
    }

    /// Every value that was given, by its dotted key.
    pub(crate) fn settings(&self) -> BTreeMap<String, String> {
        let (mut settings, mut left) = (BTreeMap::new(), vec![(String::new(), self.root.json())]);
        while let Some((key, value)) = left.pop() {
            match value {
                Value::Object(map) => left.extend(map.into_iter().map(|(name, it)| (format!("{key}.{name}"), it))),
                Value::Null => {}
                value => drop(settings.insert(key.trim_start_matches('.').into(), value.to_string())),
            }
        }
        settings
    }
}
