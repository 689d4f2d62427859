//! Copying the lock and the meter's listener out of a daemon that cannot hand them over.

use std::{io, net::TcpListener, os::fd::OwnedFd};

use crate::{
    StateDir,
    link::{self, Held},
};

/// Empty where the system does not let one process copy another's descriptors.
pub fn listeners(state: &StateDir, daemon: i32, meter_port: Option<u16>) -> Held {
    let identity = |found: rustix::fs::Stat| (found.st_dev, found.st_ino);
    let lock = rustix::fs::stat(state.lock()).map(identity);
    let is_lock = |fd: &OwnedFd| lock.is_ok() && rustix::fs::fstat(fd).map(identity) == lock;
    let port = |fd: &OwnedFd| Some(TcpListener::from(fd.try_clone().ok()?).local_addr().ok()?.port());
    let is_meter =
        |fd: &OwnedFd| meter_port.is_some() && port(fd) == meter_port && rustix::net::getpeername(fd).is_err();
    let find = |wanted: &dyn Fn(&OwnedFd) -> bool| descriptors(daemon).ok()?.find(wanted);
    // Without the lock another command could start a daemon, and that one would find the port taken.
    let Some(lock) = find(&is_lock) else { return Held::new() };
    [(link::LOCK, lock)].into_iter().chain(find(&is_meter).map(|fd| (link::METER, fd))).collect()
}

#[cfg(target_os = "linux")]
fn descriptors(pid: i32) -> io::Result<impl Iterator<Item = OwnedFd>> {
    use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

    let handle = pidfd_open(Pid::from_raw(pid).ok_or(io::ErrorKind::InvalidInput)?, PidfdFlags::empty())?;
    let entries = std::fs::read_dir(format!("/proc/{pid}/fd"))?.flatten();
    let numbers = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    Ok(numbers.filter_map(move |number| pidfd_getfd(&handle, number, PidfdGetfdFlags::empty()).ok()))
}

#[cfg(not(target_os = "linux"))]
fn descriptors(_pid: i32) -> io::Result<std::iter::Empty<OwnedFd>> {
    Err(io::ErrorKind::Unsupported.into())
}
