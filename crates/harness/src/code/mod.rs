//! Calling a user's code: `file.py:function`, or any command.

mod named;
mod resident;

use std::{
    fmt,
    path::{Path, PathBuf},
    time::Duration,
};

use ostler_core::{Context, api::Env, text::excerpt};
use ostler_process::{
    job::{Control, End, Flow, Job, NotRun, Stream},
    protocol::{Exit, Program},
    sandbox::{Sandbox, find_program},
};
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::Problem;
pub use named::Code;
use resident::Resident;

pub const LARGEST_RESULT: usize = 16 << 20;
const PRINTS_KEPT: usize = 1000;

/// What code runs with.
#[derive(Clone)]
pub struct Setting {
    /// The whole environment. `OSTLER_PYTHON` in it names the interpreter, in place of `python3`.
    pub env: Env,
    /// The code's own folder by default.
    pub cwd: Option<PathBuf>,
    /// For each call.
    pub limit: Duration,
    /// The code's own folder is added to what it may read.
    pub sandbox: Option<Sandbox>,
    pub control: Control,
    /// Is given what the code prints.
    pub prints: fn(&[u8]),
}

impl Setting {
    pub fn new(env: Env) -> Self {
        let limit = Duration::from_secs(120);
        Self { env, cwd: None, limit, sandbox: None, control: Control::default(), prints: |_| {} }
    }

    pub fn python(&self) -> String {
        self.env.value("OSTLER_PYTHON").map_or("python3".into(), |python| python.to_string_lossy().into())
    }
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Arg {
    Json(Value),
    /// A dict whose keys are also attributes.
    Record(Map<String, Value>),
    /// A string that also works as a `Path`.
    Folder(PathBuf),
}

/// A Python function gets the first three fields, and a command the next three.
#[derive(Clone, Debug, Default)]
pub struct Request {
    pub args: Vec<Arg>,
    pub keywords: Map<String, Value>,
    /// Keywords that are passed only if the function takes them.
    pub offered: Vec<(&'static str, Arg)>,
    /// Standard input.
    pub input: Value,
    /// Added to the command line.
    pub words: Vec<String>,
    /// Standard input as plain text, in place of `input`.
    pub text: Option<String>,
    /// For this call, of either kind, in place of the setting's.
    pub cwd: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cause {
    /// An exception, with the user's file and line that raised it, if any did.
    Raised(Option<(String, u64)>),
    /// With all that it wrote to standard output.
    Exited(Exit, String),
    TimedOut,
    Cancelled,
    BadResult,
    /// The program is missing, or the sandbox cannot be made.
    NotRun,
}

#[derive(Clone, Debug)]
pub struct Failure {
    pub cause: Cause,
    pub message: String,
}

impl Failure {
    fn new(cause: Cause, message: impl fmt::Display) -> Self {
        Self { cause, message: message.to_string() }
    }

    pub fn problem(&self, code: &Code, prefix: &str) -> Problem {
        let problem = format!("{prefix}{self}");
        match &self.cause {
            Cause::Raised(Some((file, line))) => Problem::new(file, problem).at(*line),
            _ => Problem::new(code.file().unwrap_or_default(), problem),
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

/// Runs code that is named relative to one folder. Calls block, and may come from many threads at once.
pub struct Runner {
    folder: PathBuf,
    setting: Setting,
    idle: Option<Mutex<Vec<Resident>>>,
}

impl Runner {
    /// Each call is a process of its own.
    pub fn new(folder: &Path, setting: Setting) -> ostler_core::Result<Self> {
        Ok(Self { folder: fs_err::canonicalize(folder).cannot("find the code")?, setting, idle: None })
    }

    /// Outside the sandbox, a Python process stays for further calls, so modules load once and calls are quick.
    pub fn resident(folder: &Path, setting: Setting) -> ostler_core::Result<Self> {
        Ok(Self { idle: setting.sandbox.is_none().then(Mutex::default), ..Self::new(folder, setting)? })
    }

    /// What the function returned, or what the command printed, which must be JSON.
    pub fn call(&self, code: &Code, request: &Request) -> Result<Value, Failure> {
        match code {
            Code::Python { .. } => self.python(code, request, false),
            Code::Command(_) => ostler_core::json::parse(self.text(code, request)?)
                .map_err(|error| Failure::new(Cause::BadResult, format!("{code} did not print JSON: {error}"))),
        }
    }

    /// What the command printed, or what the function returned, as JSON unless it is a string.
    pub fn text(&self, code: &Code, request: &Request) -> Result<String, Failure> {
        let Code::Command(words) = code else {
            let result = self.python(code, request, false)?;
            return Ok(result.as_str().map_or_else(|| result.to_string(), str::to_owned));
        };
        let words = words.iter().map(|word| self.locate(word)).chain(request.words.iter().cloned());
        let input = request.text.clone().unwrap_or_else(|| format!("{}\n", request.input));
        let mut job = self.job(words.collect(), input.into());
        job.program.cwd = request.cwd.clone().unwrap_or(job.program.cwd);
        self.finish(code, job)
    }

    /// Whether the code could be called: a Python file is run, and a command's program is looked for.
    pub fn load(&self, code: &Code) -> Result<(), Failure> {
        let Code::Command(words) = code else { return self.python(code, &Request::default(), true).map(drop) };
        if find_program(self.locate(&words[0]), &self.setting.env).is_some() {
            return Ok(());
        }
        Err(Failure::new(
            Cause::NotRun,
            format!("{} is not an executable file in the harness or on PATH", excerpt(&words[0])),
        ))
    }

    /// A word that names a file in the folder, with a dot or a slash, names it from any other folder too.
    fn locate(&self, word: &str) -> String {
        let path = self.folder.join(word.trim_start_matches("./"));
        if word.contains(['.', '/']) && path.is_file() { path.display().to_string() } else { word.into() }
    }

    /// A path that code gave back, from the folder.
    pub(crate) fn relative(&self, path: &str) -> String {
        Path::new(path).strip_prefix(&self.folder).map_or(path.into(), |rest| rest.display().to_string())
    }

    fn python(&self, code: &Code, request: &Request, load_only: bool) -> Result<Value, Failure> {
        let Code::Python { file, function } = code else { unreachable!("commands are run by `text`") };
        let unsendable = |error| Failure::new(Cause::NotRun, format!("cannot call {code}: {error}"));
        let given = serde_json::to_value((&self.folder, self.folder.join(file), &request.args, &request.offered));
        let given = given.map_err(unsendable)?;
        let request = json!({
            "root": given[0], "file": given[1], "args": given[2], "offered": given[3], "keywords": request.keywords,
            "function": function, "load_only": load_only, "socket": null,
            "cwd": request.cwd.as_ref().map(|cwd| cwd.to_string_lossy()),
        });
        let reply = match &self.idle {
            Some(idle) => Resident::ask(self, idle, code, request)?,
            None => self.finish(code, self.python_job(&request))?,
        };
        let unread = |error| Failure::new(Cause::BadResult, format!("{code} gave no result that can be read: {error}"));
        serde_json::from_str::<Result<Value, Problem>>(&reply)
            .map_err(unread)?
            .map_err(|raised| Failure::new(Cause::Raised(raised.line.map(|line| (raised.path, line))), raised.problem))
    }

    fn python_job(&self, request: &Value) -> Job {
        let words = [self.setting.python(), "-Xutf8".into(), "-Bc".into(), include_str!("shim.py").into()];
        self.job(words.into(), request.to_string().into())
    }

    fn job(&self, mut words: Vec<String>, input: Vec<u8>) -> Job {
        let Setting { mut env, cwd, limit, mut sandbox, control, .. } = self.setting.clone();
        env.extend([("PYTHONDONTWRITEBYTECODE".into(), "1".into())]);
        sandbox.iter_mut().for_each(|sandbox| sandbox.read.push(self.folder.clone()));
        let cwd = cwd.unwrap_or_else(|| self.folder.clone());
        Job { program: Program { exec: words.remove(0), args: words, env, cwd, sandbox }, input, limit, control }
    }

    fn finish(&self, code: &Code, job: Job) -> Result<String, Failure> {
        let ended = Ended::run(job, self.setting.prints, |_| {});
        match ended.end {
            Ok(End::Exited(Exit::Code(0))) => Ok(String::from_utf8_lossy(&ended.out).into()),
            _ => Err(ended.failure(code, &self.setting)),
        }
    }
}

struct Ended {
    end: Result<End, NotRun>,
    out: Vec<u8>,
    printed: Vec<u8>,
}

impl Ended {
    /// `take` sees the output whenever it grows, and may empty it.
    fn run(job: Job, prints: fn(&[u8]), mut take: impl FnMut(&mut Vec<u8>)) -> Self {
        let (mut out, mut printed) = (Vec::new(), Vec::new());
        let end = job.run(|stream, bytes| {
            if let Stream::Out = stream {
                out.extend(bytes);
                take(&mut out);
            } else {
                prints(bytes);
                printed.extend(bytes);
                printed.drain(..printed.len().saturating_sub(PRINTS_KEPT));
            }
            if out.len() > LARGEST_RESULT { Flow::Stop } else { Flow::Go }
        });
        Self { end, out, printed }
    }

    fn failure(self, code: &Code, setting: &Setting) -> Failure {
        let printed = String::from_utf8_lossy(&self.printed);
        let (cause, what) = match self.end {
            Ok(End::Exited(exit)) => {
                let said = if printed.trim().is_empty() { String::new() } else { format!(": {}", printed.trim()) };
                (Cause::Exited(exit, String::from_utf8_lossy(&self.out).into()), format!("{exit}{said}"))
            }
            Ok(End::TimedOut) => (Cause::TimedOut, format!("ran past its time limit of {:?}", setting.limit)),
            Ok(End::Cancelled) => (Cause::Cancelled, "was cancelled".into()),
            Ok(End::Stopped) => (Cause::BadResult, format!("gave a result of over {} MiB", LARGEST_RESULT >> 20)),
            Err(NotRun::Spawn(error)) if code.file().is_some() => {
                let fix = "install Python 3, or name an interpreter in OSTLER_PYTHON";
                (Cause::NotRun, format!("needs {}, which cannot be started ({error}); {fix}", setting.python()))
            }
            Err(why) => (Cause::NotRun, format!("cannot be started: {why}")),
        };
        Failure::new(cause, format!("{code} {what}"))
    }
}
