//! Bubblewrap's command line.

mod needs;
mod spawn;
mod view;

use std::{
    ffi::{CString, OsStr},
    fs::File,
    io::{self, Write},
    os::{fd::OwnedFd, unix::fs::FileExt},
    path::{Path, PathBuf},
};

use landlock::{CompatLevel, Compatible, Ruleset, RulesetAttr, Scope};
use ostler_core::api::Env;
use rustix::{fs::MemfdFlags, io::Errno, process::Pid};
use view::{Entry, View};

use super::{HOME, LANDLOCK_ABI, Network, Parent, Sandbox, Status, find_program, is_program, status::refusal};
use crate::{files, job::NotRun, os, protocol::Program};

const ALWAYS: [&str; 7] =
    ["--unshare-user", "--unshare-pid", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup-try", "--cap-drop", "ALL"];

pub fn inside() -> io::Result<()> {
    Ok(())
}

/// Bubblewrap's options and the descriptors that they name. It reads them from a file, since they hold secrets.
struct Options {
    words: Vec<u8>,
    fds: Vec<OwnedFd>,
}

impl Options {
    fn add<W: AsRef<OsStr>>(&mut self, words: impl IntoIterator<Item = W>) -> io::Result<()> {
        words.into_iter().try_for_each(|word| self.words.write_all(c_string(word)?.as_bytes_with_nul()))
    }

    /// Returns the number that the descriptor will have.
    fn pass(&mut self, fd: impl Into<OwnedFd>) -> String {
        self.fds.push(fd.into());
        (self.fds.len() - 1).to_string()
    }

    fn copy(&mut self, file: File, to: &Path) -> io::Result<()> {
        let number = self.pass(file);
        self.add(["--perms", "0444", "--file", &number])?;
        self.add([to])
    }

    fn mount(&mut self, view: View, sandbox: &Sandbox) -> Result<(), NotRun> {
        self.add(["--proc", "/proc", "--dev", "/dev"])?;
        match view.home() {
            Some(home) => self.add([Path::new("--bind"), home, HOME.as_ref()])?,
            None => self.add(["--tmpfs", HOME])?,
        }
        for (path, entry) in view.finish()? {
            let path = path.as_path();
            match entry {
                Entry::Read => self.add(["--ro-bind".as_ref(), path, path]),
                Entry::Write if path.starts_with("/dev") => self.add(["--dev-bind".as_ref(), path, path]),
                Entry::Write => self.add(["--bind".as_ref(), path, path]),
                Entry::Copy => File::open(path).map_or(Ok(()), |file| self.copy(file, path)),
                Entry::Link(text) => self.add(["--symlink".as_ref(), text.as_path(), path]),
                Entry::Scratch => self.add(["--tmpfs".as_ref(), path]),
                Entry::Mask if path.is_dir() => self.add(["--tmpfs".as_ref(), path, "--remount-ro".as_ref(), path]),
                Entry::Mask => self.add([Path::new("--ro-bind"), "/dev/null".as_ref(), path]),
            }?;
        }
        for (name, content) in &sandbox.files {
            let path = Path::new("/ostler").join(name);
            if !path.starts_with("/ostler") || path.starts_with(HOME) || path.iter().any(|part| part == "..") {
                return Err(refusal(format!("{name:?} cannot name a file in /ostler"), "Rename it"));
            }
            self.copy(in_memory(content)?, &path)?;
        }
        Ok(())
    }
}

pub fn start(
    program: &Program,
    sandbox: &Sandbox,
    stdio: [OwnedFd; 3],
    parent: Parent,
) -> Result<(Pid, Status), NotRun> {
    let bwrap = find_program("bwrap", &program.env).or_else(|| find_program("bwrap", &Env::default()));
    let bwrap = bwrap.ok_or_else(|| refusal("bwrap is not installed", "Install the package bubblewrap"))?;
    let mut view = View::new(sandbox)?;
    let exec = locate(program.exec.as_ref(), program, &view)?;
    if !exec.starts_with("/ostler") && !is_program(&exec) {
        return Err(files::naming(&exec)(Errno::ACCESS.into()).into());
    }
    let others = sandbox.programs.iter().map(|other| locate(other, program, &view));
    let programs = [Ok(exec.clone())].into_iter().chain(others).collect::<Result<Vec<_>, _>>()?;
    needs::show(&mut view, programs, &program.env);
    // Both run outside the sandbox next time.
    [bwrap.canonicalize(), std::env::current_exe()].iter().flatten().for_each(|file| view.protect(file));

    let (mut options, (status, reporter)) = (Options { words: Vec::new(), fds: stdio.into() }, io::pipe()?);
    options.add(ALWAYS)?;
    options.add((parent == Parent::Job).then_some("--die-with-parent"))?;
    options.add((sandbox.network != Network::Host).then_some("--unshare-net"))?;
    if sandbox.commands.is_some() || matches!(sandbox.network, Network::Meter { .. }) {
        return Err(refusal("command sets and the meter's network are not available", "Use the host's network"));
    }
    program.env.iter().try_for_each(|(name, value)| options.add([OsStr::new("--setenv"), name, value]))?;
    let command = [exec.into_os_string()].into_iter().chain(program.args.iter().map(Into::into));
    options.mount(view, sandbox)?;
    let reporter = options.pass(reporter);
    options.add(["--json-status-fd", &reporter, "--remount-ro", "/", "--chdir"])?;
    options.add([&program.cwd])?;

    let words = options.pass(in_memory(&options.words)?);
    let args = [bwrap.clone().into(), "--args".into(), words.into(), "--".into()].into_iter().chain(command);
    let args = args.map(c_string).collect::<io::Result<Vec<_>>>()?;
    let mark =
        program.env.value(os::MARK).map(|mark| c_string([os::MARK.as_ref(), mark].join("=".as_ref()))).transpose()?;
    let (status, scope) = (Status::new(status)?, (sandbox.network == Network::Host).then(socket_scope).flatten());
    match spawn::spawn(&args, mark.as_slice(), options.fds, scope) {
        Ok(pid) => Ok((pid, status)),
        Err(error) if error.kind() == io::ErrorKind::ArgumentListTooLong => Err(error.into()),
        Err(error) => Err(refusal(format!("{}: {error}", bwrap.display()), "Install the package bubblewrap again")),
    }
}

/// A program's absolute path, as seen inside.
fn locate(name: &Path, program: &Program, view: &View) -> Result<PathBuf, NotRun> {
    let is_path = name.as_os_str().as_encoded_bytes().contains(&b'/');
    let path = if is_path { Some(program.cwd.join(name)) } else { find_program(name, &program.env) };
    let path = path.ok_or_else(|| files::naming(name)(Errno::NOENT.into()))?;
    if !path.starts_with("/ostler") {
        let way = view::walk(&path).map_err(files::naming(&path))?;
        if way.links.iter().map(|(link, _)| link).chain([&way.end]).any(|step| view.hides(step)) {
            return Err(refusal(format!("{} is in a folder that it hides", path.display()), "Move the program"));
        }
    }
    Ok(path)
}

/// A Landlock ruleset that hides the abstract Unix sockets of the host's network. It has no rule about files, which
/// would forbid mounts, and so bubblewrap itself.
pub fn socket_scope() -> Option<OwnedFd> {
    if std::env::var(LANDLOCK_ABI).is_ok_and(|cap| cap.parse().is_ok_and(|cap: u32| cap < 6)) {
        return None;
    }
    let ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    ruleset.scope(Scope::AbstractUnixSocket).ok()?.create().ok()?.into()
}

fn c_string(word: impl AsRef<OsStr>) -> io::Result<CString> {
    let nul = |_| io::Error::new(io::ErrorKind::InvalidInput, "an argument, a variable or a path holds a NUL byte");
    CString::new(word.as_ref().as_encoded_bytes()).map_err(nul)
}

fn in_memory(content: &[u8]) -> io::Result<File> {
    let file = File::from(rustix::fs::memfd_create("ostler", MemfdFlags::CLOEXEC)?);
    file.write_all_at(content, 0)?;
    Ok(file)
}
