//! The socket between the launcher and the daemon. Each learns of the other's death when it closes.

use std::{
    io::{self, IoSlice, IoSliceMut},
    mem::MaybeUninit,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::{net::UnixStream, process::CommandExt},
    },
    path::Path,
    process::{Child, Command, Stdio},
};

use rustix::{
    io::{FdFlags, retry_on_intr},
    net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags},
};

use crate::{StateDir, os};

/// The first argument of Ostler's own processes. The role and the state folder follow.
pub const ROLE_FLAG: &str = "--ostler-role";

// The launcher and the daemon both hold these, so they outlive the death of either.
pub const LOCK: u8 = b'L';
pub const CONTROL: u8 = b'C';
pub const METER: u8 = b'M';
/// Ends the descriptors handed to a new process.
const HANDED_OVER: u8 = b'.';
/// The launcher's pid.
pub const PID: u8 = b'P';
/// A listener, for a new keeper to serve.
pub const KEEPER: u8 = b'K';
/// The daemon is exiting for good.
pub const QUIT: u8 = b'Q';

pub type Held = Vec<(u8, OwnedFd)>;

pub struct Message {
    pub kind: u8,
    pub number: u32,
    pub fd: Option<OwnedFd>,
}

pub struct Link(pub UnixStream);

/// `program`, or else this one, in another role and with a clean environment.
pub fn command(program: Option<&Path>, role: &str, root: &Path) -> io::Result<Command> {
    let program = program.map_or_else(|| os::system().own_program(), |given| Ok(given.into()))?;
    let mut command = Command::new(&program);
    command.arg0("ostler").args([ROLE_FLAG, role]).arg(root).current_dir("/").env_clear();
    let kept = ["TZ", "TZDIR", "LD_LIBRARY_PATH", os::PORTABLE, crate::sandbox::LANDLOCK_ABI];
    command.envs(kept.into_iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
    if role != "daemon" {
        // glibc's caches of small blocks would keep each keeper from giving its start-up memory back.
        command.env("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0:glibc.malloc.mxfast=0");
    }
    Ok(command)
}

/// `stdin` is the new process's only tie to the caller.
pub fn start_role(program: Option<&Path>, role: &str, state: &StateDir, stdin: OwnedFd) -> io::Result<Child> {
    let mut command = command(program, role, state.root())?;
    let program = std::path::PathBuf::from(command.get_program());
    let log = crate::files::append(&state.daemon_log()).map_or(Stdio::null(), |log| log.into_file().into());
    command
        .stdin(stdin)
        .stdout(Stdio::null())
        .stderr(log)
        .process_group(0)
        .spawn()
        .map_err(crate::files::naming(&program))
}

impl Link {
    pub fn spawn(program: Option<&Path>, role: &str, state: &StateDir, held: &Held) -> io::Result<(Self, Child)> {
        let (ours, theirs) = UnixStream::pair()?;
        let link = Self(ours);
        for (kind, fd) in held {
            link.send(*kind, 0, Some(fd.as_fd()))?;
        }
        link.send(HANDED_OVER, 0, None)?;
        Ok((link, start_role(program, role, state, theirs.into())?))
    }

    /// The other side of [`Self::spawn`].
    pub fn inherit() -> io::Result<(Self, Held)> {
        let (link, mut held) = (Self(take_stdin()?.into()), Vec::new());
        while let Message { kind, fd: Some(fd), .. } = link.receive()? {
            held.push((kind, fd));
        }
        Ok((link, held))
    }

    pub fn send(&self, kind: u8, number: u32, fd: Option<BorrowedFd<'_>>) -> io::Result<()> {
        let [a, b, c, d] = number.to_le_bytes();
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if fd.is_some() {
            control.push(SendAncillaryMessage::ScmRights(fd.as_slice()));
        }
        let message = [kind, a, b, c, d];
        retry_on_intr(|| rustix::net::sendmsg(&self.0, &[IoSlice::new(&message)], &mut control, SendFlags::empty()))?;
        Ok(())
    }

    pub fn receive(&self) -> io::Result<Message> {
        let (mut message, mut space) = ([0; 5], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let received = retry_on_intr(|| {
            rustix::net::recvmsg(&self.0, &mut [IoSliceMut::new(&mut message)], &mut control, RecvFlags::WAITALL)
        })?;
        if received.bytes < message.len() {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let fd = control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut fds) => fds.next(),
            _ => None,
        });
        fd.iter().try_for_each(|fd| rustix::io::fcntl_setfd(fd, FdFlags::CLOEXEC))?;
        let [kind, number @ ..] = message;
        Ok(Message { kind, number: u32::from_le_bytes(number), fd })
    }
}

/// Moves standard input to a descriptor that children do not inherit.
pub fn take_stdin() -> io::Result<OwnedFd> {
    let taken = io::stdin().as_fd().try_clone_to_owned()?;
    rustix::stdio::dup2_stdin(std::fs::File::open("/dev/null")?)?;
    Ok(taken)
}
