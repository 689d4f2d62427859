//! How much the system lets this user have.

use std::{io, path::Path};

use rustix::{
    fs::Access,
    process::{Resource, getrlimit},
};

/// What the daemon can raise its own limit to. `None` is no limit.
pub fn open_files() -> Option<u64> {
    getrlimit(Resource::Nofile).maximum
}

pub fn processes() -> Option<u64> {
    getrlimit(Resource::Nproc).current
}

pub fn free_bytes(folder: &Path) -> io::Result<u64> {
    Ok(rustix::fs::statvfs(folder).map(|disk| disk.f_bavail.saturating_mul(disk.f_frsize))?)
}

pub fn can_write(path: &Path) -> bool {
    rustix::fs::access(path, Access::WRITE_OK).is_ok()
}
