//! Reading and writing below a folder that someone else may be changing. No link is followed, whenever it appears.

use std::{
    fs::{File, TryLockError},
    io::{self, Read, Write},
    os::{fd::OwnedFd, unix::fs::MetadataExt},
    path::Path,
    time::{Duration, Instant},
};

use rustix::{
    fs::{self, AtFlags, FileType, Mode, OFlags},
    io::Errno,
};

const FOLDER: OFlags = OFlags::DIRECTORY.union(OFlags::CLOEXEC);

/// Paths are relative, with `/` between their parts and no `..`.
pub struct Folder(File);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rights {
    Plain,
    Executable,
    /// Only the owner may read it.
    Private,
    /// Those of the file that is replaced, which is precious: the new one is on disk before it takes its place.
    Kept,
}

impl Folder {
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self(fs::open(path, FOLDER, Mode::empty())?.into()))
    }

    /// Keeps other lockers out for as long as this lives.
    pub fn lock(&self, patience: Duration) -> io::Result<()> {
        let begun = Instant::now();
        loop {
            match self.0.try_lock() {
                Err(TryLockError::WouldBlock) if begun.elapsed() < patience => {
                    std::thread::sleep(Duration::from_millis(5))
                }
                Err(TryLockError::WouldBlock) => return Err(io::Error::other("another process holds its lock")),
                locked => return Ok(locked?),
            }
        }
    }

    /// The folder that holds the path, and its last part. With `create`, missing folders are made to suit those rights.
    fn enter<'a>(&self, path: &'a str, create: Option<Rights>) -> io::Result<(OwnedFd, &'a str)> {
        let mut steps = path.split('/');
        let name = steps.next_back().unwrap_or_default();
        let mode = create.map(|rights| Mode::from(if rights == Rights::Private { 0o700 } else { 0o777 }));
        let step = |folder: OwnedFd, step| match mode.map(|mode| fs::mkdirat(&folder, step, mode)) {
            None | Some(Ok(()) | Err(Errno::EXIST)) => {
                fs::openat(&folder, step, FOLDER | OFlags::NOFOLLOW, Mode::empty())
            }
            Some(Err(error)) => Err(error),
        };
        Ok((steps.try_fold(self.0.try_clone()?.into(), step)?, name))
    }

    /// A plain file's bytes, and whether it is executable. One of over `most` bytes is `FileTooLarge`.
    pub fn read(&self, path: &str, most: u64) -> io::Result<(Vec<u8>, bool)> {
        let (folder, name) = self.enter(path, None)?;
        if FileType::from_raw_mode(fs::statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW)?.st_mode)
            != FileType::RegularFile
        {
            return Err(io::Error::other("is not a plain file"));
        }
        let file = File::from(fs::openat(
            &folder,
            name,
            OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC,
            Mode::empty(),
        )?);
        let (metadata, mut bytes) = (file.metadata()?, Vec::new());
        if metadata.len() > most {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        file.take(most).read_to_end(&mut bytes)?;
        Ok((bytes, metadata.mode() & 0o100 != 0))
    }

    /// Replaces the file whole or not at all, and makes the folders on the way. Only one writer may be at work.
    pub fn replace(&self, path: &str, content: &[u8], rights: Rights) -> io::Result<()> {
        const DRAFT: &str = ".ostler-draft~";
        let (folder, name) = self.enter(path, Some(rights))?;
        let discard = || _ = fs::unlinkat(&folder, DRAFT, AtFlags::empty());
        let old = fs::statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW).ok().filter(|_| rights == Rights::Kept);
        let write = || {
            let mode = Mode::from(match rights {
                Rights::Executable => 0o777,
                Rights::Private => 0o600,
                Rights::Plain | Rights::Kept => 0o666,
            });
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            let mut draft = File::from(fs::openat(&folder, DRAFT, flags, mode)?);
            if let Some(old) = &old {
                // Only root can give a file away, and only root needs to.
                let _ = std::os::unix::fs::fchown(&draft, Some(old.st_uid), Some(old.st_gid));
                fs::fchmod(&draft, Mode::from(old.st_mode & 0o777))?;
            }
            draft.write_all(content)?;
            old.map_or(Ok(()), |_| draft.sync_all())?;
            Ok(fs::renameat(&folder, DRAFT, &folder, name)?)
        };
        discard();
        write().inspect_err(|_| discard())
    }

    /// Opens or creates a private file, to read and append.
    pub fn append(&self, path: &str) -> io::Result<File> {
        let (folder, name) = self.enter(path, Some(Rights::Private))?;
        let flags = OFlags::RDWR | OFlags::APPEND | OFlags::CREATE | OFlags::NOFOLLOW | OFlags::NONBLOCK;
        Ok(fs::openat(&folder, name, flags | OFlags::CLOEXEC, Mode::from(0o600))?.into())
    }

    /// Makes a folder, and those on the way.
    pub fn create(&self, path: &str) -> io::Result<()> {
        self.enter(&format!("{path}/"), Some(Rights::Plain)).map(drop)
    }

    /// Removes a file, if it is there.
    pub fn remove(&self, path: &str) -> io::Result<()> {
        match self.enter(path, None).and_then(|(folder, name)| Ok(fs::unlinkat(folder, name, AtFlags::empty())?)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed,
        }
    }

    /// Removes a folder, if it is one and is empty.
    pub fn prune(&self, path: &str) {
        let _ = self.enter(path, None).map(|(folder, name)| fs::unlinkat(folder, name, AtFlags::REMOVEDIR));
    }
}
