//! A config with all that it names, read and checked.

use std::path::{Path, PathBuf};

use ostler_core::{Context, Result, api::Env, pool::PoolName, text::not_one_of};
use ostler_harness::{
    Harness, MANIFEST, Problem, Problems,
    code::{Runner, Setting},
    deploy, templates,
    tree::Tree,
};
use tempfile::TempDir;

use crate::{
    Host,
    config::{Config, Enforce, Judge, Key, Who},
    confine::Confiner,
    history::{self, History},
    judge, registered,
    search::{Plan, Style},
    store::{self, Store},
    tasks::{Task, Tasks, as_text},
};

pub struct Setup {
    pub(crate) config: Config,
    pub(crate) template: Harness,
    pub(crate) start: Tree,
    pub(crate) tasks: Tasks,
    pub(crate) task_info: Tree,
    pub(crate) name: String,
    pub(crate) history: History,
    /// The layout that the harness is deployed in for each rollout.
    pub(crate) layout: Option<deploy::Host>,
    /// The actor is a registered agent, which a run cannot put in a sandbox, and it has none of its own.
    pub(crate) is_actor_loose: bool,
    /// The pool of its registered agents, which the run joins.
    pub(crate) pool: Option<PoolName>,
    pub(crate) confiner: Confiner,
    pub store: Store,
    /// Holds a built-in template.
    _unpacked: Option<TempDir>,
}

/// A config file, its overrides, and the environment that they are read in.
pub struct Source<'a> {
    pub file: &'a Path,
    pub overrides: &'a [String],
    pub env: Env,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    /// Enough to find a run. No code is run.
    Files,
    /// Enough to begin one.
    Template,
    /// Also what a run would find out for itself: that the Python functions load, and that there is a sandbox.
    All,
}

impl Setup {
    pub fn load(source: Source, host: &dyn Host, depth: Depth) -> Result<Self> {
        let headline = format!("{} cannot be used", source.file.display());
        let (setup, problems) = Self::inspect(source, host, depth)?;
        setup.filter(|_| problems.is_empty()).ok_or_else(|| Problem::refuse(headline, problems))
    }

    /// As much as can be read, and all that is wrong.
    pub fn inspect(source: Source, host: &dyn Host, depth: Depth) -> Result<(Option<Self>, Vec<Problem>)> {
        let mut problems = Problems::default();
        let setup = match Config::read(source.file, source.overrides, source.env, &mut problems)? {
            Some(config) => Self::gather(config, host, depth, &mut problems)?,
            None => None,
        };
        Ok((setup, problems.0))
    }

    fn gather(config: Config, host: &dyn Host, depth: Depth, problems: &mut Problems) -> Result<Option<Self>> {
        let tasks = Tasks::read(&config.data, |task| lacks(&config, task), problems);
        let task_info = task_info(&config, problems);
        let (mut layout, mut is_actor_loose, mut pool) = (config.actor.host, false, None);
        if depth != Depth::Files {
            if let Key::Variable(name) = &config.provider.key
                && config.env.value(name).is_none()
            {
                problems.add(config.problem("llm", format!("the variable {name}, which holds the key, is not set")));
            }
            let [actor, learner] = registered::agents(&config, host, problems)?;
            pool = registered::pool(&config, [&actor, &learner], problems);
            if let Some(agent) = actor {
                // Codex's `AGENTS.md` is what most other agents read too.
                layout = layout.or(deploy::Host::of_kind(&agent.kind)).or(Some(deploy::Host::Codex));
                is_actor_loose = !agent.is_sandboxed;
            }
        }
        let Some((template, _unpacked)) = template(&config, depth, problems)? else { return Ok(None) };
        let id = &template.manifest.template.id;
        let name = config.trainer.run_name.clone().unwrap_or_else(|| match &config.learner.who {
            None => format!("record-only-{id}"),
            Some(Who::Model(_)) => format!("reflect-{id}"),
            Some(Who::Agent(name, _)) => format!("{name}-{id}"),
            Some(Who::Script(_)) => format!("command-{id}"),
        });
        let store = Store(config.trainer.output_dir.join(&name));
        let mut setup = Self {
            history: History::at(history::folder(&config.trainer.tree_dir, id, &template.tree), &config.env),
            confiner: Confiner::new(&config, &store.0, host.state_dir()),
            start: store::without_card(template.tree.clone()),
            config,
            template,
            tasks,
            task_info,
            name,
            layout,
            is_actor_loose,
            pool,
            store,
            _unpacked,
        };
        if depth != Depth::Files && problems.0.is_empty() {
            setup.find_start(problems)?;
        }
        if depth == Depth::All {
            setup.try_parts(problems)?;
        }
        Ok(Some(setup))
    }

    fn find_start(&mut self, problems: &mut Problems) -> Result<()> {
        let Some(place) = &self.config.start_from else { return Ok(()) };
        let read = || match place.path.is_dir() {
            true => Harness::read(&place.path).map(|mut given| {
                // The manifests need agree only as values.
                if given.manifest.sections == self.template.manifest.sections {
                    let _ = given.tree.insert(MANIFEST, self.template.tree[MANIFEST].clone());
                }
                given.tree
            }),
            false => self.history.read(&place.name),
        };
        let Some(start) = problems.keep(read().map_err(|error| place.node.problem(error))) else { return Ok(()) };
        let start = store::without_card(start);
        let mut found = self.template.fit(&self.start, &start);
        if found.is_empty() {
            found = self.template.vet(&start, &self.setting_for(&start, self.config.env.clone()))?;
        }
        problems.0.extend(found.iter().map(|why| place.node.problem(format!("does not fit the template: {why}"))));
        self.start = start;
        Ok(())
    }

    fn try_parts(&self, problems: &mut Problems) -> Result<()> {
        let config = &self.config;
        let scripts = [config.actor.who.script(), config.judge.script()].into_iter().flatten();
        let functions = scripts.filter(|script| script.function.is_some());
        let functions: Vec<_> = functions.filter_map(|script| Some((script.folder()?, script.code()))).collect();
        for neighbours in functions.chunk_by(|a, b| a.0 == b.0) {
            let runner = Runner::resident(&neighbours[0].0, Setting::new(config.env.clone()))?;
            for (folder, code) in neighbours {
                problems.0.extend(runner.load(code).err().map(|failure| failure.problem(code, "").under(folder)));
            }
        }
        if let Some(Who::Script(_)) = config.learner.who
            && config.sandbox.enabled
            && config.sandbox.enforce == Enforce::Required
            && let Err(why) = ostler_process::sandbox::check(&config.env)
        {
            problems.add(config.problem("evolver.name", format!("the learner runs in the sandbox: {why}")));
        }
        Ok(())
    }

    /// What to run a version's checker, tools and roles with.
    pub(crate) fn setting_for(&self, tree: &Tree, env: Env) -> Setting {
        let setting = Setting::new(env);
        if self.has_learned_code(tree) { self.confiner.confine(setting, &[], &[]) } else { setting }
    }

    pub(crate) fn has_learned_code(&self, tree: &Tree) -> bool {
        self.template.has_new_code(tree) || self.learned_code(tree).next().is_some()
    }

    /// The files that are not the template's, and might be run.
    pub(crate) fn learned_code<'a>(&'a self, tree: &'a Tree) -> impl Iterator<Item = &'a str> {
        let is_prose =
            |path: &str| [".md", ".txt", ".json", ".jsonl", ".yaml", ".csv"].iter().any(|it| path.ends_with(it));
        let changed = crate::edit::changed(&self.template.tree, tree);
        changed.filter(move |&path| tree.get(path).is_some_and(|file| file.executable || !is_prose(path)))
    }

    pub fn outline(&self) -> String {
        let (Tasks { train, val, test, .. }, identity) = (&self.tasks, &self.template.manifest.template);
        let tasks = format!("{} train, {} val and {} test tasks", train.len(), val.len(), test.len());
        format!("the template {} {}; {tasks}", identity.id, identity.version)
    }

    /// Things that are allowed, but seldom meant.
    pub fn warnings(&self) -> Vec<String> {
        let budget = self.config.trainer.budget;
        let limits = [budget.usd.is_some(), budget.tokens.is_some(), budget.time.is_some(), budget.rollouts.is_some()];
        let warnings = [
            (!limits.contains(&true), "trainer.budget is not set, so nothing limits the spending"),
            (
                self.tasks.val.is_empty() && self.tasks.test.is_empty(),
                "there is no data.val or data.test, so the result is not measured on held-out tasks",
            ),
        ];
        warnings.into_iter().filter(|warning| warning.0).map(|warning| warning.1.into()).collect()
    }

    pub(crate) fn plan(&self) -> Plan {
        let (config, tasks) = (&self.config, &self.tasks);
        Plan {
            train: tasks.train.clone(),
            val: tasks.val.clone(),
            test: tasks.test.clone(),
            protected: tasks.protected.clone(),
            step_size: config.data.step_size,
            shuffle: config.data.shuffle,
            epochs: config.trainer.epochs,
            repeats: config.repeats,
            full_score: config.full_score,
            style: match config.learner.who {
                Some(Who::Model(_)) => Style::Rewrites { restore: config.learner.restore },
                Some(_) => Style::Edits,
                None => Style::Watches,
            },
        }
    }

    /// How the config names the agent or the evolver.
    pub(crate) fn label(&self, section: &str, who: Option<&Who>) -> String {
        let given = self.config.root.get(section).or(self.config.root.get("pipeline"));
        match who {
            None => "record-only".into(),
            Some(Who::Model(model)) => {
                format!("{} ({})", if section == "agent" { "chat" } else { "reflect" }, as_text(&model["model"]))
            }
            Some(_) => {
                given.and_then(|it| it.get("name").or(it.get("run"))).map(|it| as_text(&it.json())).unwrap_or_default()
            }
        }
    }
}

fn lacks(config: &Config, task: &Task) -> Option<String> {
    let has_own_input = config.actor.who.script().is_some();
    if !has_own_input && task.text("prompt").is_none_or(|prompt| prompt.trim().is_empty()) {
        return Some("the task has no `prompt` to send to the agent".into());
    }
    match &config.judge {
        Judge::Match(rule) => judge::matches(rule, task, "").err(),
        _ => None,
    }
}

/// The learner is given this folder and the template, so neither may hold what it must not see.
fn keep_apart(config: &Config, key: &str, folder: &Path, problems: &mut Problems) {
    let secrets: [(&str, &PathBuf); 2] =
        [("data.tasks", &config.data.tasks), ("trainer.output_dir", &config.trainer.output_dir)];
    for (name, _) in secrets.into_iter().filter(|(_, path)| path.starts_with(folder)) {
        problems.add(config.problem(key, format!("holds {name}, which would show the test tasks to the learner")));
    }
}

fn task_info(config: &Config, problems: &mut Problems) -> Tree {
    let Some(folder) = &config.task_info else { return Tree::default() };
    keep_apart(config, "task_info", folder, problems);
    problems.keep(store::read_tree(folder).map_err(|error| config.problem("task_info", error))).unwrap_or_default()
}

fn template(config: &Config, depth: Depth, problems: &mut Problems) -> Result<Option<(Harness, Option<TempDir>)>> {
    let (place, mut unpacked) = (&config.template, None);
    if !place.path.is_dir() {
        let Some(tree) = templates::built_in(&place.name) else {
            let why = not_one_of(&place.name, &templates::NAMES);
            problems.add(place.node.problem(format!("{why}, and {} is not a folder", place.path.display())));
            return Ok(None);
        };
        tree.write(unpacked.insert(tempfile::tempdir().cannot("unpack the template")?).path())?;
    }
    let folder = unpacked.as_ref().map_or(&*place.path, TempDir::path);
    keep_apart(config, "template", folder, problems);
    let setting = (depth != Depth::Files).then(|| Setting::new(config.env.clone()));
    let inspected = Harness::inspect(folder, setting.as_ref()).map_err(|error| place.node.problem(error));
    let (template, found) = problems.keep(inspected).unwrap_or_default();
    problems.0.extend(found.into_iter().map(|problem| problem.under(folder)));
    Ok(template.map(|template| (template, unpacked)))
}
