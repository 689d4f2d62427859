//! Running tasks on a version of the harness, many at once.

use std::{
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use ostler_core::{Context, Error, ErrorKind, Name, Result};
use ostler_harness::{
    Harness,
    code::{Arg, Cause, Failure, Request, Runner, Setting},
    deploy::{self, Options},
    tree::Tree,
};
use serde_json::{Map, Value, json};
use tempfile::TempDir;

use crate::{
    Host, Setup, Stop,
    config::{Judge, Script, Who},
    journal::Rollout,
    judge::{self, Mark},
    llm::Llm,
    purse::Purse,
    search::{Flow, Halt},
    store,
    tasks::{Task, as_text},
};

/// Of a reply or of feedback, once it has been judged.
const MOST_KEPT: usize = 64 << 10;

/// The inner error is that of one piece of work. The run goes on.
pub type Attempt<T> = Flow<Result<T, String>>;

pub struct Candidate {
    pub id: String,
    /// Its tree is empty when there is to be no harness.
    pub harness: Harness,
    has_learned_code: bool,
}

impl Candidate {
    pub fn new(setup: &Setup, harness: Harness) -> Self {
        Self { id: store::id(&harness.tree), has_learned_code: setup.has_learned_code(&harness.tree), harness }
    }

    pub fn tree(&self) -> &Tree {
        &self.harness.tree
    }
}

pub struct Rig<'a> {
    pub setup: &'a Setup,
    pub host: Arc<dyn Host>,
    pub stop: Stop,
    pub purse: Purse,
    pub llm: Llm,
    /// The processes of an actor and of a judge that are Python functions.
    residents: [Option<Runner>; 2],
}

/// A folder that goes when it is dropped, and its path, which is free of links.
pub fn scratch() -> Result<(TempDir, PathBuf)> {
    let folder = tempfile::Builder::new().prefix("ostler-").tempdir().cannot("make a workspace")?;
    let path = fs_err::canonicalize(folder.path()).cannot("make a workspace")?;
    Ok((folder, path))
}

/// Keeps the start and the end, where an answer or an error most often is.
pub fn clipped(text: &str, most: usize) -> String {
    if text.len() <= most {
        return text.into();
    }
    let (head, tail) = (text.floor_char_boundary(most / 2), text.ceil_char_boundary(text.len() - most / 2));
    format!("{}\n[{} bytes left out]\n{}", &text[..head], tail - head, &text[tail..])
}

impl<'a> Rig<'a> {
    pub fn new(setup: &'a Setup, host: Arc<dyn Host>, stop: Stop, purse: Purse) -> Result<Self> {
        let config = &setup.config;
        let way = host.way_to_meter()?;
        setup.confiner.way_to_meter.get_or_init(|| way);
        let llm = Llm::new(config, &purse.env, stop.clone());
        let mut rig = Self { setup, host, stop, purse, llm, residents: [None, None] };
        let parts =
            [(config.actor.who.script(), config.actor.limit), (config.judge.script(), config.trainer.call_limit)];
        for (place, (script, limit)) in parts.into_iter().enumerate() {
            if let Some((script, folder)) =
                script.filter(|it| it.function.is_some()).and_then(|it| Some((it, it.folder()?)))
            {
                rig.residents[place] = Some(Runner::resident(&folder, rig.setting(script, limit, &[]))?);
            }
        }
        // No reply is paid for that the judge could not score.
        if let Some((runner, code)) = rig.residents[1].as_ref().zip(config.judge.script().map(Script::code))
            && let Err(failure) = runner.load(&code)
            && !rig.stop.is_set()
        {
            let why = rig.llm.masked(&format!("the judge does not load: {}", failure.problem(&code, "")));
            rig.purse.close(Some(why.clone()))?;
            return Err(Error::failed(why));
        }
        Ok(rig)
    }

    pub fn setting(&self, script: &Script, limit: Duration, paths: &[(&str, &Path)]) -> Setting {
        let mut env = self.purse.env.clone();
        env.extend(script.env.iter().map(|(name, value)| (name.into(), value.into())));
        env.extend(paths.iter().map(|&(name, path)| (name.into(), path.into())));
        Setting { limit, control: self.stop.control.clone(), ..Setting::new(env) }
    }

    /// A program that cannot be started would fail every time, so that ends the run.
    pub fn attempt<T>(&self, called: Result<T, Failure>) -> Attempt<T> {
        self.stop.check()?;
        let failure = match called {
            Ok(done) => return Ok(Ok(done)),
            Err(failure) => failure,
        };
        let message = self.llm.masked(&failure.message);
        match failure.cause {
            Cause::NotRun => Err(Error::failed(message).into()),
            Cause::Raised(Some((file, line))) => Ok(Err(format!("{file}:{line}: {message}"))),
            _ => Ok(Err(message)),
        }
    }

    pub fn ask(&self, name: &Name, message: String, workspace: &Path, limit: Duration) -> Attempt<String> {
        let (host, name, workspace) = (self.host.clone(), name.clone(), workspace.to_owned());
        match self.stop.race(move || host.ask(&name, message, &workspace, limit))? {
            Err(error) if matches!(error.kind, ErrorKind::Failed | ErrorKind::TimedOut) => Ok(Err(error.to_string())),
            reply => Ok(Ok(reply?)),
        }
    }

    /// Calls `work` with each number below `count`, on as many threads as the config allows.
    pub fn in_parallel<T: Send>(&self, count: usize, work: impl Fn(usize) -> Flow<T> + Sync) -> Flow<Vec<T>> {
        let next = AtomicUsize::new(0);
        let worker = || {
            let places = std::iter::repeat_with(|| next.fetch_add(1, Relaxed)).take_while(|&place| place < count);
            places.map(|place| Ok((place, work(place)?))).collect::<Flow<Vec<_>>>()
        };
        let shares = std::thread::scope(|scope| {
            let others: Vec<_> =
                (1..self.setup.config.actor.concurrency.min(count)).map(|_| scope.spawn(worker)).collect();
            let own = worker();
            others
                .into_iter()
                .map(|it| it.join().expect("a rollout does not panic"))
                .chain([own])
                .collect::<Flow<Vec<_>>>()
        });
        let mut done: Vec<_> = shares?.into_iter().flatten().collect();
        done.sort_by_key(|done| done.0);
        Ok(done.into_iter().map(|done| done.1).collect())
    }

    pub fn rollout(&self, candidate: &Candidate, task: &Task) -> Flow<Rollout> {
        let Rollout { output, score, feedback, error } = self.purse.vouch(self.act_and_judge(candidate, task))?;
        let kept = |text: String| clipped(&self.llm.masked(&text), MOST_KEPT);
        Ok(Rollout { output: kept(output), score, feedback: kept(feedback), error: error.map(kept) })
    }

    fn act_and_judge(&self, candidate: &Candidate, task: &Task) -> Flow<Rollout> {
        let config = &self.setup.config;
        let needs_folder = !matches!(config.actor.who, Who::Model(_)) || config.judge.script().is_some();
        let scratch = needs_folder.then(scratch).transpose()?;
        let workspace = scratch.as_ref().map(|(_, folder)| folder.join("workspace")).unwrap_or_default();
        if needs_folder {
            fs_err::create_dir(&workspace).cannot("make a workspace")?;
        }
        let output = match self.act(candidate, task, &workspace)? {
            Ok(output) => output,
            Err(error) => {
                return Ok(Rollout { error: Some(format!("the agent failed: {error}")), ..Rollout::default() });
            }
        };
        let (mark, error) = match self.judge(task, &output, &workspace)? {
            Ok(mark) => (mark, None),
            Err(error) => (Mark { score: 0.0, feedback: String::new() }, Some(format!("the judge failed: {error}"))),
        };
        Ok(Rollout { output: as_text(&output["output"]), score: mark.score, feedback: mark.feedback, error })
    }

    /// The result has `output`, and whatever else a Python function returned beside it.
    fn act(&self, candidate: &Candidate, task: &Task, workspace: &Path) -> Attempt<Map<String, Value>> {
        let (actor, harness) = (&self.setup.config.actor, &candidate.harness);
        let prompt = task.text("prompt").unwrap_or_default();
        let is_bare = harness.tree.is_empty();
        if let Some(layout) = self.setup.layout.filter(|_| !is_bare && !matches!(actor.who, Who::Model(_))) {
            let program = std::env::current_exe().cannot("find this program")?;
            let python = self.purse.env.value("OSTLER_PYTHON").map(|python| python.to_string_lossy().into());
            deploy::deploy(
                harness,
                workspace,
                &[layout],
                &Options { python, ..Options::new(program.to_string_lossy()) },
            )?;
        }
        let reply = match &actor.who {
            Who::Model(model) => {
                self.llm.complete(model, &harness.exports.context, &prompt, actor.limit)?.map(|reply| reply.text.into())
            }
            Who::Agent(name, _) => self.ask(name, prompt, workspace, actor.limit)?.map(Value::from),
            Who::Script(script) => self.call_actor(script, candidate, task, workspace)?,
        };
        Ok(reply.map(|reply| match reply {
            Value::Object(fields) if fields.contains_key("output") => fields,
            output => Map::from_iter([("output".into(), output)]),
        }))
    }

    fn call_actor(&self, script: &Script, candidate: &Candidate, task: &Task, workspace: &Path) -> Attempt<Value> {
        let [harness, task_file] = ["harness", "task.json"].map(|name| workspace.with_file_name(name));
        candidate.tree().write(&harness)?;
        let (config, fields) = (&self.setup.config, task.fields());
        let mut question = fields.clone();
        // An agent with a shell, or code that a learner wrote, could find this file.
        question.retain(|name, _| name != config.judge.expected());
        fs_err::write(&task_file, Value::from(question).to_string()).cannot("write the task")?;
        let adapter = if candidate.tree().is_empty() { Arg::Json(Value::Null) } else { Arg::Folder(harness.clone()) };
        let request = Request {
            args: vec![Arg::Record(fields), adapter],
            offered: vec![("params", Arg::Record(script.params.clone())), ("base", Arg::Folder(config.base.clone()))],
            text: Some(task.text("prompt").unwrap_or_default()),
            cwd: Some(workspace.into()),
            ..Request::default()
        };
        let own;
        let runner = match &self.residents[0] {
            Some(resident) if !candidate.has_learned_code || !config.sandbox.enabled => resident,
            _ => {
                let paths = [("OSTLER_HARNESS", &*harness), ("OSTLER_TASK", &task_file)];
                let mut setting = self.setting(script, config.actor.limit, &paths);
                if candidate.has_learned_code {
                    let read: Vec<_> = script.files().chain([harness, task_file]).collect();
                    setting = self.setup.confiner.confine(setting, &read, &[workspace.into()]);
                }
                own = Runner::new(&script.folder().unwrap_or(workspace.into()), setting)?;
                &own
            }
        };
        self.attempt(match script.function {
            Some(_) => runner.call(&script.code(), &request),
            None => runner.text(&script.code(), &request).map(|text| text.trim_end_matches(['\r', '\n']).into()),
        })
    }

    fn judge(&self, task: &Task, output: &Map<String, Value>, workspace: &Path) -> Attempt<Mark> {
        let (reply, limit) = (as_text(&output["output"]), self.setup.config.trainer.call_limit);
        let script = match &self.setup.config.judge {
            Judge::Match(rule) => return Ok(judge::matches(rule, task, &reply)),
            Judge::Model { model, expected, rubric } => {
                let graded =
                    self.llm.complete(model, "", &judge::grading_prompt(task, expected, rubric, &reply), limit)?;
                let mark = graded.and_then(|it| Mark::read(&judge::json_in(&it.text).unwrap_or(it.text.into())));
                return Ok(mark.and_then(|mark| match mark.score {
                    0.0..=1.0 => Ok(mark),
                    score => Err(format!("the model gave {score}, which is not from 0 to 1")),
                }));
            }
            Judge::Script(script) => script,
        };
        let mut run_output = Map::from_iter([("workspace".into(), workspace.to_string_lossy().into())]);
        run_output.extend(output.clone());
        let fields = task.fields();
        let request = Request {
            input: json!({"task": fields, "output": output["output"]}),
            args: vec![Arg::Record(fields), Arg::Record(run_output)],
            offered: vec![("params", Arg::Record(script.params.clone()))],
            cwd: Some(workspace.into()),
            ..Request::default()
        };
        let called = match &self.residents[1] {
            Some(resident) => resident.call(&script.code(), &request),
            // Named from the workspace, its program could be one that the agent wrote.
            None => {
                Runner::new(&self.setup.config.base, self.setting(script, limit, &[]))?.call(&script.code(), &request)
            }
        };
        Ok(self.attempt(called)?.and_then(|result| Mark::read(&result)))
    }
}

impl Halt {
    pub(crate) fn into_error(self, interrupted: &str) -> Error {
        match self {
            Self::Failed(error) => error,
            Self::Interrupted => Error::failed(interrupted),
            Self::Budget | Self::Ended(_) => ErrorKind::Budget.error("the budget is used up"),
        }
    }
}
