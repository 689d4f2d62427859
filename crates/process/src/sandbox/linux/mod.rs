//! Bubblewrap's command line.

mod commands;
mod inside;
mod needs;
mod seccomp;
mod shell;
mod spawn;
mod view;

use std::{
    ffi::{CString, OsStr, OsString},
    fs::File,
    io::{self, Write},
    os::{fd::OwnedFd, unix::fs::FileExt},
    path::{Path, PathBuf},
    sync::LazyLock,
};

use commands::{Listed, Rules};
use inside::Orders;
pub use inside::main as inside;
use landlock::{CompatLevel, Compatible, Ruleset, RulesetAttr, Scope};
use ostler_core::api::Env;
use rustix::{fs::MemfdFlags, io::Errno, process::Pid};
use view::{Entry, View};

use super::{HOME, LANDLOCK_ABI, Network, Parent, Sandbox, Status, find_program, is_program, status::refusal};
use crate::{
    files,
    job::NotRun,
    link::ROLE_FLAG,
    os::{self, system},
    protocol::Program,
};

const ALWAYS: [&str; 5] = ["--unshare-user", "--unshare-pid", "--unshare-ipc", "--cap-drop", "ALL"];

/// Where the folder of the meter's socket is seen.
const METER: &str = "/ostler/meter";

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

    /// Makes this program the sandbox's first process, and returns its command. Call it before passing anything else.
    fn enter_first(&mut self, orders: &Orders, reporter: io::PipeWriter, view: &mut View) -> io::Result<Vec<OsString>> {
        static LIBRARIES: LazyLock<Vec<PathBuf>> = LazyLock::new(needs::own_libraries);
        LIBRARIES.iter().for_each(|library| view.offer(library));
        let folders = std::env::join_paths(LIBRARIES.iter().filter_map(|library| library.parent()));
        if !LIBRARIES.is_empty() {
            self.add(["--setenv".into(), "LD_LIBRARY_PATH".into(), folders.map_err(io::Error::other)?])?;
        }
        self.add(["--as-pid-1"])?;
        self.pass(in_memory(&serde_json::to_vec(orders)?)?);
        self.pass(reporter);
        let own = self.pass(File::open(system().own_program()?)?);
        Ok([&format!("/proc/self/fd/{own}"), ROLE_FLAG, "sandbox", "/"].map(Into::into).into())
    }

    fn mount(&mut self, view: View, sandbox: &Sandbox) -> Result<(), NotRun> {
        self.add(["--proc", "/proc", "--dev", "/dev"])?;
        if os::user() == 0 {
            // Root needs no capability to change the kernel's settings, and bubblewrap leaves these writable.
            let has_files = |path: &&str| Path::new(path).read_dir().is_ok_and(|mut files| files.next().is_some());
            let settings = ["/proc/sys", "/proc/acpi", "/proc/scsi", "/proc/asound"].into_iter().filter(has_files);
            self.add(settings.flat_map(|path| ["--ro-bind", path, path]))?;
        }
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
    if view.could_be_planted(&bwrap) {
        let cause = format!("the program could have planted {}, which would run outside it", bwrap.display());
        return Err(refusal(cause, "Remove that file, or take its folder off PATH"));
    }
    let exec = locate(program.exec.as_ref(), program, &view)?;
    if !exec.starts_with("/ostler") && !is_program(&exec) {
        return Err(files::naming(&exec)(Errno::ACCESS.into()).into());
    }
    let others = sandbox.programs.iter().map(|other| locate(other, program, &view));
    let programs = others.collect::<Result<Vec<_>, _>>()?;
    // Python's HTTP clients fail at once if the file of CA roots that they are told of is missing.
    let roots = ["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"].into_iter().filter_map(|name| program.env.value(name));
    roots.map(Path::new).filter(|file| file.is_absolute() && file.is_file()).for_each(|file| view.offer(file));
    needs::show_base_pythons(&mut view, &sandbox.read, &program.env);
    needs::show(&mut view, [&programs[..], std::slice::from_ref(&exec)].concat(), &program.env);
    let listed = sandbox.commands.as_ref().map(|lines| show_commands(lines, program, &mut view)).transpose()?;
    // It runs outside the sandbox next time.
    std::env::current_exe().iter().for_each(|file| view.protect(file));

    let (mut options, (status, reporter)) = (Options { words: Vec::new(), fds: stdio.into() }, io::pipe()?);
    options.add(ALWAYS)?;
    if os::user() == 0 {
        // Root without capabilities may not make a user namespace, as an engine with a sandbox of its own does.
        options.add(["--uid", "65534", "--gid", "65534"])?;
    }
    options.add((parent == Parent::Job).then_some("--die-with-parent"))?;
    options.add((sandbox.network != Network::Host).then_some("--unshare-net"))?;
    let mut meter = None;
    if let Network::Meter { port, socket } = &sandbox.network {
        let found = socket.parent().filter(|folder| folder.is_dir()).zip(socket.file_name());
        let missing = || refusal(format!("the meter has no socket at {}", socket.display()), "Restart the daemon");
        let (folder, name) = found.ok_or_else(missing)?;
        options.add(["--ro-bind".as_ref(), folder, METER.as_ref()])?;
        meter = Some((*port, Path::new(METER).join(name)));
    }
    let command: Vec<OsString> = if meter.is_some() || listed.is_some() {
        let Program { args, env, cwd, .. } = program;
        let exec = exec.to_string_lossy().into();
        let program = Program { exec, args: args.clone(), env: env.clone(), cwd: cwd.clone(), sandbox: None };
        let orders = Orders { program, meter, rules: listed.map(|listed| Rules { programs, listed }) };
        options.enter_first(&orders, reporter.try_clone()?, &mut view)?
    } else {
        program.env.iter().try_for_each(|(name, value)| options.add([OsStr::new("--setenv"), name, value]))?;
        [exec.into()].into_iter().chain(program.args.iter().map(Into::into)).collect()
    };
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

/// Shows the listed programs and their scripts, read-only.
fn show_commands(lines: &[Vec<String>], program: &Program, view: &mut View) -> Result<Vec<Listed>, NotRun> {
    let show = |(name, args): (&String, &[String])| {
        let file = locate(name.as_ref(), program, view).map_err(|error| match error {
            NotRun::Spawn(error) => io::Error::new(error.kind(), format!("the command set names {error}")).into(),
            other => other,
        })?;
        let listed = Listed { file, args: args.into() };
        let script = listed.script().map(|script| program.cwd.join(script));
        needs::show(view, script.into_iter().chain([listed.file.clone()]).collect(), &program.env);
        Ok(listed)
    };
    lines.iter().filter_map(|line| line.split_first()).map(show).collect()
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
