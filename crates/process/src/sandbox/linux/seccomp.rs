//! Holding every `execve` until a judge has answered.

use std::{
    ffi::OsString,
    fs::File,
    io,
    os::{
        fd::{AsRawFd, FromRawFd, OwnedFd},
        unix::{ffi::OsStringExt, fs::FileExt},
    },
    path::PathBuf,
    sync::mpsc,
};

use libc::{BPF_ABS, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_LD, BPF_RET, BPF_W, sock_filter};
use rustix::io::Errno;

use super::{commands::Judge, spawn::checked};

/// The kernel's `AUDIT_ARCH_*` for this build.
const ARCH: Option<u32> = match () {
    _ if cfg!(target_arch = "x86_64") => Some(0xc000_003e),
    _ if cfg!(all(target_arch = "aarch64", target_endian = "little")) => Some(0xc000_00b7),
    _ => None,
};
/// More than the kernel takes for the arguments and the variables of one program.
const MOST_BYTES: usize = 8 << 20;

/// What a thread asks to start.
pub struct Request {
    pub thread: i32,
    pub path: PathBuf,
    pub args: Vec<OsString>,
    pub env: Vec<OsString>,
}

/// Puts this thread, and all that it starts, before the judge. Its own first `execve` is let through.
pub fn guard(judge: Judge) -> io::Result<()> {
    let (send, receive) = mpsc::channel();
    std::thread::Builder::new().spawn(move || receive.recv().map(|listener| answer_all(&listener, judge)))?;
    send.send(install()?).map_err(io::Error::other)
}

fn install() -> io::Result<OwnedFd> {
    let step = |code: u32, k, jt, jf| sock_filter { code: code as u16, jt, jf, k };
    let load = |offset| step(BPF_LD | BPF_W | BPF_ABS, offset, 0, 0);
    let (jump, give) = (|test, k, yes, no| step(BPF_JMP | test, k, yes, no), |answer| step(BPF_RET, answer, 0, 0));
    let no_such_call = give(libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32);
    let mut filter = [
        // The 32-bit and x32 calls have other numbers, so none of them is allowed.
        load(4),
        jump(BPF_JEQ, ARCH.ok_or(io::ErrorKind::Unsupported)?, 0, 2),
        load(0),
        jump(BPF_JGE, 0x4000_0000, 0, 1),
        no_such_call,
        jump(BPF_JEQ, libc::SYS_execve as u32, 1, 0),
        jump(BPF_JEQ, libc::SYS_execveat as u32, 0, 1),
        give(libc::SECCOMP_RET_USER_NOTIF),
        // A process that cannot be dumped cannot be judged, so asking for that succeeds and does nothing.
        jump(BPF_JEQ, libc::SYS_prctl as u32, 0, 3),
        load(16),
        jump(BPF_JEQ, libc::PR_SET_DUMPABLE as u32, 0, 1),
        give(libc::SECCOMP_RET_ERRNO),
        give(libc::SECCOMP_RET_ALLOW),
    ];
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    let (mode, flags) = (libc::SECCOMP_SET_MODE_FILTER, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER);
    // SAFETY: the kernel copies the filter, and returns a new descriptor.
    unsafe { Ok(OwnedFd::from_raw_fd(checked(libc::syscall(libc::SYS_seccomp, mode, flags, &program))? as i32)) }
}

/// If this returns, the listener closes and every later `execve` fails.
fn answer_all(listener: &OwnedFd, mut judge: Judge) {
    let mut started = false;
    loop {
        // SAFETY: zeros are a valid notification, and the call writes just one.
        let (call, received) = unsafe {
            let mut call: libc::seccomp_notif = std::mem::zeroed();
            let received = checked(libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call));
            (call, received)
        };
        match received.map_err(|error| error.raw_os_error()) {
            Ok(_) => {}
            Err(Some(libc::EINTR | libc::ENOENT)) => continue,
            Err(_) => return,
        }
        let thread = call.pid as i32;
        let verdict = match std::mem::replace(&mut started, true) {
            true => judge.decide(read(thread, &call.data)),
            false => judge.begin(thread),
        };
        let flags = if verdict.is_ok() { libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32 } else { 0 };
        let error = verdict.err().map_or(0, |errno| -errno.raw_os_error());
        let answer = libc::seccomp_notif_resp { id: call.id, val: 0, error, flags };
        // SAFETY: the call reads one answer.
        if unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &answer) } == 0 {
            judge.confirm();
        }
    }
}

fn read(thread: i32, call: &libc::seccomp_data) -> io::Result<Request> {
    let at = i64::from(call.nr) == libc::SYS_execveat;
    let mut memory = Memory { file: File::open(format!("/proc/{thread}/mem"))?, left: MOST_BYTES };
    let [path, args, env] = [0, 1, 2].map(|index| call.args[index + usize::from(at)]);
    let folder = match call.args[0] as i32 {
        fd if at && fd != libc::AT_FDCWD => format!("/proc/{thread}/fd/{fd}"),
        _ => format!("/proc/{thread}/cwd"),
    };
    let mut path = PathBuf::from(memory.text(path)?);
    if path.is_relative() {
        path = std::fs::read_link(folder)?.join(path).components().collect();
    }
    Ok(Request { thread, path, args: memory.list(args)?, env: memory.list(env)? })
}

struct Memory {
    file: File,
    left: usize,
}

impl Memory {
    fn text(&mut self, address: u64) -> io::Result<OsString> {
        let (mut text, mut piece) = (Vec::new(), [0; 512]);
        loop {
            let length = self.file.read_at(&mut piece, address.saturating_add(text.len() as u64))?;
            let end = memchr::memchr(0, &piece[..length]);
            text.extend(&piece[..end.unwrap_or(length)]);
            self.left = self.left.checked_sub(end.unwrap_or(length) + 8).filter(|_| length > 0).ok_or(Errno::TOOBIG)?;
            if end.is_some() {
                return Ok(OsString::from_vec(text));
            }
        }
    }

    fn list(&mut self, address: u64) -> io::Result<Vec<OsString>> {
        let (mut list, mut pointer) = (Vec::new(), [0; 8]);
        loop {
            if address != 0 {
                self.file.read_exact_at(&mut pointer, address.saturating_add(8 * list.len() as u64))?;
            }
            match u64::from_ne_bytes(pointer) {
                0 => return Ok(list),
                next => list.push(self.text(next)?),
            }
        }
    }
}
