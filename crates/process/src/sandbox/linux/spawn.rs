//! Starting a process without copying this one. `posix_spawn` could neither apply Landlock nor tie it to its parent.

use std::{
    ffi::{CString, c_char, c_int, c_void},
    io,
    mem::MaybeUninit,
    os::fd::{AsRawFd, OwnedFd},
    ptr,
};

use rustix::process::{self as sys, Pid, Signal, WaitOptions};

struct Launch {
    args: Vec<*const c_char>,
    env: Vec<*const c_char>,
    /// Each is above every number that it may be moved to.
    fds: Vec<OwnedFd>,
    ruleset: Option<OwnedFd>,
    parent: Pid,
    failure: Option<io::Error>,
}

pub fn checked<T: Into<i64> + Copy>(result: T) -> io::Result<T> {
    if result.into() < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Runs `args[0]` with `fds` as its descriptors 0, 1, 2 and so on, detached as by [`crate::os::detach`].
pub fn spawn(args: &[CString], env: &[CString], fds: Vec<OwnedFd>, ruleset: Option<OwnedFd>) -> io::Result<Pid> {
    let list = |words: &[CString]| words.iter().map(|word| word.as_ptr()).chain([ptr::null()]).collect();
    let count = fds.len() as c_int;
    let raise = |fd: OwnedFd| if fd.as_raw_fd() < count { rustix::io::fcntl_dupfd_cloexec(fd, count) } else { Ok(fd) };
    let fds = fds.into_iter().map(raise).collect::<Result<_, _>>()?;
    let mut launch = Launch { args: list(args), env: list(env), fds, ruleset, parent: sys::getpid(), failure: None };
    let mut stack = Vec::<u128>::with_capacity(4096);
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: this thread sleeps until the child has called `execve` or exited, so the child has `launch` and `stack`
    // to itself. Signals are blocked until it has dropped our handlers.
    let pid = unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
        let (top, flags) = (stack.as_mut_ptr().add(4096), libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD);
        let pid = checked(libc::clone(child, top.cast(), flags, (&raw mut launch).cast()));
        libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut());
        pid?
    };
    let pid = Pid::from_raw(pid).ok_or(io::ErrorKind::Other)?;
    let Some(failure) = launch.failure else { return Ok(pid) };
    let _ = sys::waitpid(Some(pid), WaitOptions::empty());
    Err(failure)
}

extern "C" fn child(launch: *mut c_void) -> c_int {
    // SAFETY: `spawn` passes its `Launch`, and does not touch it meanwhile.
    let launch = unsafe { &mut *launch.cast::<Launch>() };
    launch.failure = launch.exec().err();
    127
}

impl Launch {
    /// Shares the parent's memory, so it must not allocate, lock or unwind.
    fn exec(&self) -> io::Result<()> {
        sys::setsid()?;
        sys::set_parent_process_death_signal(Some(Signal::KILL))?;
        if sys::getppid() != Some(self.parent) {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        // SAFETY: plain system calls, on descriptors and null-ended lists that outlive them.
        unsafe {
            if let Some(ruleset) = &self.ruleset {
                rustix::thread::set_no_new_privs(true)?;
                checked(libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0))?;
            }
            for (number, fd) in self.fds.iter().enumerate() {
                checked(libc::dup2(fd.as_raw_fd(), number as c_int))?;
            }
            // Ours close on exec anyway. This is for those of a host program, from Linux 5.9 on.
            libc::syscall(libc::SYS_close_range, self.fds.len(), u32::MAX, 0);
            for signal in 1..=libc::SIGRTMAX() {
                libc::signal(signal, libc::SIG_DFL);
            }
            let mut none = MaybeUninit::uninit();
            libc::sigemptyset(none.as_mut_ptr());
            libc::pthread_sigmask(libc::SIG_SETMASK, none.as_ptr(), ptr::null_mut());
            checked(libc::execve(self.args[0], self.args.as_ptr(), self.env.as_ptr())).map(drop)
        }
    }
}
