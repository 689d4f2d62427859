use std::{
    ffi::{CStr, OsStr, OsString},
    fs,
    io::{self, Read},
    os::{
        fd::{AsRawFd, BorrowedFd, OwnedFd},
        unix::ffi::OsStrExt,
    },
    path::{Path, PathBuf},
    sync::LazyLock,
};

use ostler_core::status::ProcessId;
use rustix::process::{self as sys, Pid, PidfdFlags, Signal};

use super::{Process, System};

pub struct Linux;

static BOOT: LazyLock<String> =
    LazyLock::new(|| fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default().trim().into());

fn read_stat(pid: i32) -> Option<Process> {
    let mut stat = [0; 1024];
    let length = fs::File::open(format!("/proc/{pid}/stat")).ok()?.read(&mut stat).ok()?;
    // The command's name comes first, in brackets, and may hold anything.
    let rest = &stat[memchr::memrchr(b')', &stat[..length])? + 1..length];
    let fields: Vec<&str> = str::from_utf8(rest).ok()?.split_ascii_whitespace().take(20).collect();
    let [state, parent, group, .., threads, _, started] = fields[..] else { return None };
    // A process whose first thread has ended shows as a zombie while its other threads run.
    if state == "Z" && threads == "1" {
        return None;
    }
    let id = ProcessId { pid, birth: format!("{}/{started}", *BOOT) };
    Some(Process { id, parent: parent.parse().ok()?, group: group.parse().ok()? })
}

impl System for Linux {
    fn processes(&self, pid: Option<i32>) -> Vec<Process> {
        if let Some(pid) = pid {
            return read_stat(pid).into_iter().collect();
        }
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        entries.filter_map(|entry| read_stat(entry.file_name().to_str()?.parse().ok()?)).collect()
    }

    fn signal(&self, process: &Process, signal: Signal) {
        let Some(pid) = Pid::from_raw(process.id.pid) else { return };
        // The handle pins the process, so the check holds until the signal is sent.
        let handle = sys::pidfd_open(pid, PidfdFlags::empty());
        if read_stat(process.id.pid).is_some_and(|now| now.id == process.id) {
            let _ = handle.map_or_else(|_| sys::kill_process(pid, signal), |it| sys::pidfd_send_signal(it, signal));
        }
    }

    fn with_short_path(&self, folder: &Path, action: &mut dyn FnMut(&Path)) -> io::Result<()> {
        let folder = fs::File::open(folder)?;
        action(Path::new(&format!("/proc/self/fd/{}", folder.as_raw_fd())));
        Ok(())
    }

    fn invocation(&self, pid: i32) -> Option<String> {
        let read = |part| fs::read(format!("/proc/{pid}/{part}")).ok();
        Some(String::from_utf8_lossy(&[read("cmdline")?, read("environ")?].concat()).replace('\0', " "))
    }

    /// Works even after the file has been replaced or deleted.
    fn own_program(&self) -> io::Result<PathBuf> {
        Ok("/proc/self/exe".into())
    }

    /// Numbers are given out in order, and the last field of `loadavg` is the latest.
    fn processes_since(&self, pid: i32) -> Vec<Process> {
        let load = fs::read_to_string("/proc/loadavg").unwrap_or_default();
        match load.split_whitespace().last().and_then(|latest| latest.parse().ok()) {
            Some(latest) if (pid..pid + 64).contains(&latest) => (pid..=latest).filter_map(read_stat).collect(),
            _ => self.processes(None),
        }
    }

    fn exit_notice(&self, pid: Pid) -> Option<OwnedFd> {
        sys::pidfd_open(pid, PidfdFlags::empty()).ok()
    }

    fn variable_of(&self, pid: i32, name: &str) -> Option<OsString> {
        let variables = fs::read(format!("/proc/{pid}/environ")).ok()?;
        let mut values = variables.split(|&byte| byte == 0).filter_map(|entry| entry.strip_prefix(name.as_bytes()));
        values.find_map(|rest| rest.strip_prefix(b"=")).map(|mark| OsStr::from_bytes(mark).into())
    }

    fn can_fork(&self) -> bool {
        true
    }

    fn adopt_orphans(&self) -> bool {
        sys::set_child_subreaper(Some(sys::getpid())).is_ok()
    }

    fn die_with_parent(&self, signal: Signal) {
        let _ = sys::set_parent_process_death_signal(Some(signal));
    }

    fn name_process(&self, name: &CStr) {
        let _ = rustix::thread::set_name(name);
    }

    /// Past 1,024 pipes of the default size, Linux shrinks every new pipe of that user.
    fn shrink_pipe(&self, pipe: BorrowedFd<'_>) {
        let _ = rustix::pipe::fcntl_setpipe_size(pipe, 16 << 10);
    }
}
