//! What differs between systems. Linux has its own way of doing each thing; every other Unix takes the portable way.

#[cfg(target_os = "linux")]
mod linux;
mod load;
mod portable;
mod table;

use std::{
    ffi::{CStr, OsString},
    io,
    os::{
        fd::{BorrowedFd, OwnedFd},
        unix::process::CommandExt,
    },
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

pub use load::{Loads, Root};
use rustix::process::{Pid, Resource, Signal};
pub(crate) use table::{Table, sweep_job};
pub use table::{identify, is_alive, lineage, sweep};

/// The variable that every supervised process inherits. It finds a spawn's processes when their keeper is dead.
pub const MARK: &str = "OSTLER_SPAWN";
/// The same for a job, which may itself be one of a spawn's processes.
pub(crate) const JOB_MARK: &str = "OSTLER_JOB";
/// Set to anything, it makes Linux take the portable way, so that it can be tested there.
pub(crate) const PORTABLE: &str = "OSTLER_PORTABLE";

#[derive(Clone, Debug)]
pub(crate) struct Process {
    pub id: ostler_core::status::ProcessId,
    pub parent: i32,
    pub group: i32,
}

/// The defaults are what a system without the feature does.
pub(crate) trait System: Sync {
    /// Live processes: one if a pid is given, or else all.
    fn processes(&self, pid: Option<i32>) -> Vec<Process>;
    /// Sends nothing if the pid now belongs to another process.
    fn signal(&self, process: &Process, signal: Signal);
    fn with_short_path(&self, folder: &Path, action: &mut dyn FnMut(&Path)) -> io::Result<()>;
    fn invocation(&self, pid: i32) -> Option<String>;

    fn own_program(&self) -> io::Result<PathBuf> {
        std::env::current_exe()
    }
    /// Live processes, among them this one and all that were started after it.
    fn processes_since(&self, _pid: i32) -> Vec<Process> {
        self.processes(None)
    }
    fn variable_of(&self, _pid: i32, _name: &str) -> Option<OsString> {
        None
    }
    /// Readable once the process has ended.
    fn exit_notice(&self, _pid: Pid) -> Option<OwnedFd> {
        None
    }
    /// Whether a forked copy of a one-thread process may run on without `exec`.
    fn can_fork(&self) -> bool {
        false
    }
    /// Makes orphaned descendants children of this process. Returns whether it could.
    fn adopt_orphans(&self) -> bool {
        false
    }
    /// Called between fork and exec.
    fn die_with_parent(&self, _signal: Signal) {}
    fn name_process(&self, _name: &CStr) {}
    fn shrink_pipe(&self, _pipe: BorrowedFd<'_>) {}
}

pub(crate) fn system() -> &'static dyn System {
    static SYSTEM: LazyLock<&dyn System> = LazyLock::new(|| {
        #[cfg(target_os = "linux")]
        if std::env::var_os(PORTABLE).is_none() {
            return &linux::Linux;
        }
        &portable::Portable
    });
    *SYSTEM
}

pub(crate) fn with_short_path<T>(folder: &Path, action: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let (mut action, mut result) = (Some(action), Err(io::ErrorKind::Other.into()));
    system().with_short_path(folder, &mut |short| {
        if let Some(action) = action.take() {
            result = action(short);
        }
    })?;
    result
}

pub fn user() -> u32 {
    rustix::process::geteuid().as_raw()
}

pub fn mark_of(pid: i32) -> Option<OsString> {
    system().variable_of(pid, MARK)
}

/// A live process's arguments and then its `NAME=VALUE` variables, with a space between each and the next.
pub fn invocation(pid: i32) -> Option<String> {
    system().invocation(pid)
}

/// Makes the command lead a session of its own, obey every signal, and die if this thread does.
pub(crate) fn detach(command: &mut Command) -> &mut Command {
    let (system, parent) = (system(), rustix::process::getpid());
    let prepare = move || {
        rustix::process::setsid()?;
        for signal in 1..32 {
            // SAFETY: restoring a default disposition runs no code of ours. KILL and STOP just refuse.
            unsafe { libc::signal(signal, libc::SIG_DFL) };
        }
        system.die_with_parent(Signal::KILL);
        if rustix::process::getppid() == Some(parent) { Ok(()) } else { Err(io::ErrorKind::BrokenPipe.into()) }
    };
    // SAFETY: `prepare` makes only async-signal-safe system calls, and allocates nothing.
    unsafe { command.pre_exec(prepare) }
}

pub(crate) fn raise_open_file_limit() {
    let mut limit = rustix::process::getrlimit(Resource::Nofile);
    // macOS reports no maximum, yet refuses more than 10,240.
    limit.current = limit.maximum.or(Some(10_240)).max(limit.current);
    let _ = rustix::process::setrlimit(Resource::Nofile, limit);
}

/// Keeps large request buffers on the heap: mapping and unmapping each one costs more than relaying it.
pub(crate) fn tune_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: these only set the allocator's parameters.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 4 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 64 << 20);
        // `trim_heap` cannot shrink the top of any other arena, which would stay as large as the largest query.
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}

/// Gives freed memory back to the system.
pub fn trim_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it only releases pages that hold no allocation.
    unsafe {
        libc::malloc_trim(0);
    }
}
