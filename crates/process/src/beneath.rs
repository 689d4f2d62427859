//! Files in a folder that an agent can write to. It may have left links there, and none is followed.

use std::{
    fs::File,
    io::{self, Write},
    os::fd::OwnedFd,
    path::{Path, PathBuf},
};

use rustix::{
    fs::{self, AtFlags, Mode, OFlags},
    io::Errno,
};

use crate::files::naming;

/// One file's place under a trusted root.
pub struct Place {
    folder: OwnedFd,
    name: PathBuf,
    shown: PathBuf,
}

impl Place {
    /// Makes the folders on the way. `relative` has no `..`.
    pub fn find(root: &Path, relative: impl AsRef<Path>) -> io::Result<Self> {
        let (mut steps, shown) = (relative.as_ref().iter(), root.join(&relative));
        let name = steps.next_back().ok_or(io::ErrorKind::InvalidInput)?.into();
        let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
        let enter = |folder: OwnedFd, step| match fs::mkdirat(&folder, step, Mode::RWXU) {
            Ok(()) | Err(Errno::EXIST) => fs::openat(&folder, step, flags | OFlags::NOFOLLOW, Mode::empty()),
            Err(error) => Err(error),
        };
        let folder = fs::open(root, flags, Mode::empty()).and_then(|root| steps.try_fold(root, enter));
        Ok(Self { folder: folder.map_err(|error| naming(&shown)(error.into()))?, name, shown })
    }

    fn open(&self, name: &Path, flags: OFlags) -> io::Result<File> {
        let flags = flags | OFlags::RDWR | OFlags::CREATE | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        Ok(fs::openat(&self.folder, name, flags, Mode::RUSR | Mode::WUSR)?.into())
    }

    /// Opens or creates the file, to read and append.
    pub fn append(&self) -> io::Result<File> {
        self.open(&self.name, OFlags::APPEND).map_err(naming(&self.shown))
    }

    /// Replaces the file whole or not at all. It is not synced.
    pub fn replace(&self, content: &[u8]) -> io::Result<()> {
        let draft = self.name.with_added_extension("draft");
        let discard = || fs::unlinkat(&self.folder, &draft, AtFlags::empty());
        let _ = discard();
        let written = self.open(&draft, OFlags::EXCL).and_then(|mut file| file.write_all(content));
        let renamed = written.and_then(|()| Ok(fs::renameat(&self.folder, &draft, &self.folder, &self.name)?));
        renamed.inspect_err(|_| _ = discard()).map_err(naming(&self.shown))
    }

    pub fn remove(&self) -> io::Result<()> {
        Ok(fs::unlinkat(&self.folder, &self.name, AtFlags::empty())?)
    }
}
