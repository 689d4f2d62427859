//! Deciding which programs may start under a command set.

use std::{
    ffi::{OsStr, OsString},
    fs,
    io::{self, Write},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use ostler_core::status::ProcessId;
use rustix::{
    fs::{Mode, OFlags, ResolveFlags},
    io::Errno,
};
use serde::{Deserialize, Serialize};

use super::{needs, seccomp::Request, shell};
use crate::{os, protocol::Program, sandbox};

const SHELLS: [&str; 6] = ["/bin/sh", "/bin/bash", "/bin/dash", "/bin/zsh", "/usr/bin/bash", "/usr/bin/zsh"];
/// How the variables begin that make a program load other code.
const LOADERS: &str = "LD_ GCONV_PATH= BASH_ENV= BASH_FUNC_ SHELLOPTS= ZDOTDIR= PYTHONPATH= PYTHONHOME= PYTHONUSERBASE= \
    NODE_OPTIONS= NODE_PATH= PERL5 PERLLIB= RUBYOPT= RUBYLIB=";

#[derive(Serialize, Deserialize)]
pub struct Rules {
    /// What the engine may start once each, to get going.
    pub programs: Vec<PathBuf>,
    pub listed: Vec<Listed>,
}

#[derive(Serialize, Deserialize)]
pub struct Listed {
    pub file: PathBuf,
    pub args: Vec<String>,
}

/// A device and an inode.
type FileId = (u64, u64);

pub struct Judge {
    rules: Rules,
    program: Program,
    /// Processes on their way to a script's interpreter, and whether that leads through a shim.
    starting: Vec<(ProcessId, bool)>,
    /// A program from an npm package, and its arguments, which it may hand on once.
    launcher: Option<(PathBuf, Vec<OsString>)>,
    /// Listed commands, each with the image that asked for it: a process that still has that image did not become it.
    commands: Vec<(ProcessId, Vec<u8>)>,
    /// What the latest answer uses up. A signal may make a thread ask again before it has had the answer.
    grant: Option<Grant>,
    last_refused: (i32, Vec<OsString>),
}

enum Grant {
    Program(usize, Vec<OsString>),
    HandOver,
}

impl Listed {
    /// The file that an interpreter is told to run.
    pub fn script(&self) -> Option<&Path> {
        let first = self.args.iter().find(|arg| !arg.starts_with('-') || ["-c", "-e", "-m"].contains(&arg.as_str()))?;
        (sandbox::is_interpreter(&self.file) && !first.starts_with('-')).then_some(first.as_ref())
    }

    /// The name counts too, since one file may be many programs.
    fn is(&self, words: &[OsString]) -> bool {
        let Some((name, args)) = words.split_first() else { return false };
        Path::new(name).file_name() == self.file.file_name() && args.iter().eq(self.args.iter().map(OsStr::new))
    }
}

impl Rules {
    pub fn judge(self, program: &Program) -> Judge {
        let (starting, commands, last_refused) = Default::default();
        Judge { rules: self, program: program.clone(), starting, launcher: None, commands, grant: None, last_refused }
    }
}

impl Judge {
    /// The engine's own start.
    pub fn begin(&mut self, thread: i32) -> Result<(), Errno> {
        let exec = PathBuf::from(&self.program.exec);
        self.rules.programs.retain(|other| id_of(other) != id_of(&exec));
        self.follow(os::identify(thread).ok_or(Errno::SRCH)?, &exec);
        self.launcher = Some((exec, self.program.args.iter().map(Into::into).collect()));
        Ok(())
    }

    pub fn decide(&mut self, request: io::Result<Request>) -> Result<(), Errno> {
        self.grant = None;
        let request = request.map_err(|error| refuse(&format!("a command that cannot be read ({error})")))?;
        let lineage: Vec<_> = os::lineage(process_of(request.thread).ok_or(Errno::SRCH)?).collect();
        if lineage.iter().any(|process| self.is_free(process)) {
            return Ok(());
        }
        // A search of `PATH` asks for many files that are not there.
        let file = id_as_seen_by(request.thread, &request.path).map_err(|errno| match errno {
            Errno::NOENT | Errno::NOTDIR => errno,
            _ => refuse(&format!("{:?}", request.path)),
        })?;
        if self.allows(lineage.into_iter().next().ok_or(Errno::SRCH)?, file, &request) {
            return Ok(());
        }
        let refused = (request.thread, request.args);
        if self.last_refused != refused {
            refuse(&format!("{:?}", refused.1));
        }
        self.last_refused = refused;
        Err(Errno::ACCESS)
    }

    /// The latest answer has been delivered.
    pub fn confirm(&mut self) {
        match self.grant.take() {
            Some(Grant::Program(index, args)) => self.launcher = Some((self.rules.programs.remove(index), args)),
            Some(Grant::HandOver) => self.launcher = None,
            None => {}
        }
    }

    fn allows(&mut self, process: ProcessId, file: FileId, request: &Request) -> bool {
        let args = request.args.get(1..).unwrap_or_default();
        let is_file = |path: &Path| id_of(path) == Some(file);
        let interprets = |script: &Path| needs::interpreters(script, &self.program.env).iter().any(|it| is_file(it));
        let names = |arg: &OsString, script: &Path| id_as_seen_by(request.thread, arg.as_ref()).ok() == id_of(script);

        let runs = |script: &PathBuf| args.first().is_some_and(|arg| names(arg, script)) && interprets(script);
        if let Some(index) = self.rules.programs.iter().position(|it| is_file(it) || runs(it)) {
            let program = self.rules.programs[index].clone();
            self.grant = Some(Grant::Program(index, args[usize::from(!is_file(&program))..].into()));
            self.follow(process, &program);
            return true;
        }
        if let Some((launcher, given)) = &self.launcher
            && let Some(tree) = launcher.canonicalize().ok().as_deref().and_then(needs::package_tree)
            && let Some(before) = args.strip_suffix(&given[..])
        {
            let is_native = before.is_empty() && request.path.canonicalize().is_ok_and(|it| it.starts_with(tree));
            let is_relaunch = before.split_last().is_some_and(|(script, options)| {
                let sizes_heap = |it: &OsString| it.as_encoded_bytes().starts_with(b"--max-old-space-size=");
                names(script, launcher) && interprets(launcher) && options.iter().all(sizes_heap)
            });
            if is_native || is_relaunch {
                self.grant = Some(Grant::HandOver);
                return true;
            }
        }
        if self.loads_other_code(&request.env) {
            return false;
        }
        let is_at_work = || id_of(format!("/proc/{}/cwd", request.thread).as_ref()) == id_of(&self.program.cwd);
        let mut listed =
            self.rules.listed.iter().filter(|it| it.script().is_none_or(Path::is_absolute) || is_at_work());
        if listed.clone().any(|it| it.is(&request.args) && is_file(&it.file)) {
            self.commands.retain(|(other, _)| *other != process && os::is_alive(other));
            return image_of(&process).map(|image| self.commands.push((process, image))).is_some();
        }
        // The shell gains nothing by this: the command that it then starts is judged like any other.
        is_shell(file) && shell::plain_command(args).is_some_and(|words| listed.any(|it| it.is(&words)))
    }

    /// Lets the process go through `env` and shims, if the program that it is starting does.
    fn follow(&mut self, process: ProcessId, program: &Path) {
        let interpreters = needs::interpreters(program, &self.program.env);
        let has_shim =
            interpreters.iter().map(PathBuf::as_path).chain([program]).any(|it| needs::shim_root(it).is_some());
        self.starting.extend((has_shim || interpreters.len() > 1).then_some((process, has_shim)));
    }

    /// Whether the process, and what it has started, may start anything. If `env` or a shim's shell is no longer
    /// running there, the way to the interpreter is over for good.
    fn is_free(&mut self, process: &ProcessId) -> bool {
        if let Some(index) = self.starting.iter().position(|(other, _)| other == process) {
            let has_shim = self.starting[index].1;
            let running = id_of(format!("/proc/{}/exe", process.pid).as_ref());
            if running.is_some_and(|it| Some(it) == id_of("/usr/bin/env".as_ref()) || (has_shim && is_shell(it))) {
                return true;
            }
            self.starting.remove(index);
        }
        self.commands
            .iter()
            .any(|(other, asker)| other == process && image_of(process).is_some_and(|image| image != *asker))
    }

    fn loads_other_code(&self, env: &[OsString]) -> bool {
        let given = |entry: &OsString| self.program.env.iter().any(|(k, v)| [&**k, &**v].join("=".as_ref()) == *entry);
        let loads = |entry: &OsString| LOADERS.split(' ').any(|it| entry.as_encoded_bytes().starts_with(it.as_bytes()));
        env.iter().any(|entry| loads(entry) && !given(entry))
    }
}

fn refuse(what: &str) -> Errno {
    let what: String = what.chars().take(300).collect();
    let _ = io::stderr().write_all(format!("ostler: refused to run {what}: it is not in the command set\n").as_bytes());
    Errno::ACCESS
}

fn id_of(path: &Path) -> Option<FileId> {
    path.metadata().ok().map(|found| (found.dev(), found.ino()))
}

/// The thread may have mounts of its own, and `/proc/self` means another process to it.
fn id_as_seen_by(thread: i32, path: &Path) -> Result<FileId, Errno> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    let root = rustix::fs::open(format!("/proc/{thread}/root"), flags, Mode::empty())?;
    let path = rustix::fs::readlink(format!("/proc/{thread}/cwd"), Vec::new())
        .map(|cwd| Path::new(&*cwd.to_string_lossy()).join(path))?;
    let open =
        || rustix::fs::openat2(&root, &path, flags, Mode::empty(), ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS);
    // A rename anywhere on the machine can disturb the lookup of `..`.
    let file = (0..16).map(|_| open()).find(|it| !matches!(it, Err(Errno::AGAIN))).unwrap_or(Err(Errno::AGAIN))?;
    fs::File::from(file).metadata().map(|found| (found.dev(), found.ino())).map_err(|_| Errno::IO)
}

fn is_shell(file: FileId) -> bool {
    SHELLS.iter().any(|shell| id_of(shell.as_ref()) == Some(file))
}

fn process_of(thread: i32) -> Option<i32> {
    let status = fs::read(format!("/proc/{thread}/status")).ok()?;
    String::from_utf8_lossy(&status).lines().find_map(|line| line.strip_prefix("Tgid:")?.trim().parse().ok())
}

/// What the kernel told the process at its last `execve`, with addresses that differ each time.
fn image_of(process: &ProcessId) -> Option<Vec<u8>> {
    fs::read(format!("/proc/{}/auxv", process.pid)).ok().filter(|image| !image.is_empty())
}
