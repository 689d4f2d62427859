//! Confining a program with bubblewrap. `docs/sandbox.md` says what is enforced.

#[cfg(target_os = "linux")]
mod linux;
mod status;

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

#[cfg(target_os = "linux")]
pub(crate) use linux::{inside, start};
use ostler_core::api::Env;
use rustix::fs::Access;
use serde::{Deserialize, Serialize};
pub(crate) use status::Status;

use crate::{
    job::{Control, End, Job},
    protocol::{Exit, Program},
};

/// Where a program finds its home folder.
pub const HOME: &str = "/ostler/home";
/// Caps the version of Landlock that is used, for tests.
pub(crate) const LANDLOCK_ABI: &str = "OSTLER_LANDLOCK_ABI";
const INTERPRETERS: [&str; 9] = ["sh", "bash", "dash", "zsh", "python", "node", "perl", "ruby", "php"];
const STANDARD_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Network {
    #[default]
    Host,
    None,
    /// Only `127.0.0.1:port`, which leads to `socket`. That must be alone in its folder, and may be bound anew.
    Meter {
        port: u16,
        socket: PathBuf,
    },
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Sandbox {
    /// Mounted writable at [`HOME`], though it lies in a masked folder. `None` is an empty one.
    pub home: Option<PathBuf>,
    /// Visible at their own paths. One inside a `write` path stays read-only.
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    /// Further programs to make visible with what they need, as `exec` is. Under `commands`, each may start once.
    pub programs: Vec<PathBuf>,
    /// Hidden even inside a visible path, and so is a `read` or `write` path inside one of them.
    pub masked: Vec<PathBuf>,
    /// Read-only at `/ostler/NAME`, and never on disk or in a command line.
    pub files: Vec<(String, Vec<u8>)>,
    pub network: Network,
    /// `None` allows any. Otherwise only these exact command lines may be started.
    pub commands: Option<Vec<Vec<String>>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Parent {
    /// The sandbox ends with the program, and with the thread that started it.
    Job,
    /// What the program leaves behind gets a window, as it does outside a sandbox.
    Keeper,
}

/// The program that `name` means: itself if it has a slash, or else the first on the `PATH` of `env`.
pub fn find_program(name: impl AsRef<Path>, env: &Env) -> Option<PathBuf> {
    let name = name.as_ref();
    if name.as_os_str().as_encoded_bytes().contains(&b'/') {
        return is_program(name).then(|| name.into());
    }
    let path = env.value("PATH").unwrap_or(STANDARD_PATH.as_ref());
    let folders = std::env::split_paths(path).filter(|folder| folder.is_absolute());
    folders.map(|folder| folder.join(name)).find(|file| is_program(file))
}

/// By its name, with or without a version.
pub fn is_interpreter(program: &Path) -> bool {
    let name = program.file_name().unwrap_or_default().to_string_lossy();
    INTERPRETERS.contains(&name.trim_end_matches(|it: char| it.is_ascii_digit() || it == '.'))
}

fn is_program(path: &Path) -> bool {
    path.is_file() && rustix::fs::access(path, Access::EXEC_OK).is_ok()
}

/// Runs a program in a sandbox. Returns what is enforced here, or else what is wrong and how to fix it.
///
/// Bubblewrap is looked for on the `PATH` of `env`. This program must call [`crate::service::enter`].
pub fn check(env: &Env) -> Result<String, String> {
    let run = |commands| {
        let sandbox = Some(Sandbox { network: Network::None, commands, ..Sandbox::default() });
        let args = vec!["-c".into(), "/bin/sh -c :".into()];
        let program = Program { exec: "/bin/sh".into(), args, env: env.clone(), cwd: HOME.into(), sandbox };
        let job = Job { program, input: Vec::new(), limit: Duration::from_secs(20), control: Control::default() };
        job.capture(0).map(|captured| captured.end).map_err(|error| error.to_string())
    };
    match run(None)? {
        End::Exited(Exit::Code(0)) => {}
        end => return Err(format!("a shell did not run in the sandbox ({end:?}); check that bubblewrap works")),
    }
    let allowed = run(Some(vec![["/bin/sh", "-c", ":"].map(String::from).into()]));
    let commands = match (allowed, run(Some(Vec::new()))) {
        (Ok(End::Exited(Exit::Code(0))), Ok(End::Exited(Exit::Code(126)))) => "command sets are enforced".into(),
        (Err(reason), _) => format!("engines with a command set are refused: {reason}"),
        _ => "command sets allow nothing, since one process may not read another (kernel.yama.ptrace_scope)".into(),
    };
    let sockets = if hides_abstract_sockets() { "are hidden" } else { "are open on the host network (no Landlock 6)" };
    Ok(format!("bubblewrap hides files, processes and the network; abstract sockets {sockets}; {commands}"))
}

fn hides_abstract_sockets() -> bool {
    cfg_select! {
        target_os = "linux" => linux::socket_scope().is_some(),
        _ => false,
    }
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn start(
    _: &Program,
    _: &Sandbox,
    _: [std::os::fd::OwnedFd; 3],
    _: Parent,
) -> Result<(rustix::process::Pid, Status), crate::job::NotRun> {
    Err(status::refusal("this system has none", "Run Ostler on Linux"))
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn inside() -> std::io::Result<()> {
    Err(std::io::ErrorKind::Unsupported.into())
}
