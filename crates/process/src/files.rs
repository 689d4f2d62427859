//! Files that only their owner may read.

use std::{
    fs::{DirBuilder, Permissions},
    io::{self, Read, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt},
    path::Path,
};

use fs_err::{File, OpenOptions, os::unix::fs::OpenOptionsExt};
use memmap2::MmapMut;

pub fn naming(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

pub fn create_dir(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(naming(path))
}

/// Creates the folder or closes it to others. Another user's folder is refused, and so is one like `/tmp`.
pub fn claim_dir(path: &Path) -> io::Result<()> {
    create_dir(path)?;
    let mode = check_owner(path)?.mode();
    if mode & 0o1000 != 0 {
        return Err(io::Error::other(format!("{} is shared by all users; use a folder inside it", path.display())));
    }
    if mode & 0o077 != 0 {
        fs_err::set_permissions(path, Permissions::from_mode(0o700))?;
    }
    Ok(())
}

pub fn check_owner(path: &Path) -> io::Result<std::fs::Metadata> {
    let metadata = fs_err::metadata(path)?;
    if metadata.uid() != crate::os::user() {
        return Err(io::Error::other(format!("{} belongs to another user", path.display())));
    }
    Ok(metadata)
}

pub fn is_private(path: &Path) -> io::Result<bool> {
    Ok(fs_err::metadata(path)?.mode() & 0o077 == 0)
}

/// Opens or creates a file to read and append. An agent may have left a link or a pipe there; neither is obeyed.
pub fn append(path: &Path) -> io::Result<File> {
    let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
    OpenOptions::new().read(true).append(true).create(true).mode(0o600).custom_flags(flags).open(path)
}

/// Reads a regular file of at most `limit` bytes.
pub fn read_text(path: &Path, limit: u64) -> io::Result<String> {
    let mut file = OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
    let metadata = file.metadata()?;
    if !metadata.is_file() || metadata.len() > limit {
        return Err(io::Error::other(format!("{} is not a file of at most {limit} bytes", path.display())));
    }
    let mut text = String::new();
    file.file_mut().read_to_string(&mut text).map_err(naming(path))?;
    Ok(text)
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Keep {
    /// Synced to disk before the call returns.
    Forever,
    /// Written again whenever it is needed.
    UntilNextStart,
}

/// Replaces the file whole or not at all.
pub fn replace(path: &Path, content: &[u8], keep: Keep) -> io::Result<()> {
    let folder = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
    create_dir(folder)?;
    let write = || {
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        draft.write_all(content)?;
        if keep == Keep::Forever {
            draft.as_file().sync_all()?;
        }
        draft.persist(path)?;
        if keep == Keep::Forever { File::open(folder)?.sync_all() } else { Ok(()) }
    };
    write().map_err(naming(path))
}

/// Removes a file or a whole folder, if it is there.
pub fn remove(path: &Path) -> io::Result<()> {
    match path.symlink_metadata() {
        Ok(found) if found.is_dir() => fs_err::remove_dir_all(path).or_else(|_| {
            unlock(path);
            fs_err::remove_dir_all(path)
        }),
        Ok(_) => fs_err::remove_file(path),
        Err(_) => Ok(()),
    }
}

/// Programs leave read-only folders behind, as Go's module cache does.
fn unlock(folder: &Path) {
    let _ = rustix::fs::chmod(folder, rustix::fs::Mode::RWXU);
    let inside =
        folder.read_dir().into_iter().flatten().flatten().filter(|it| it.file_type().is_ok_and(|it| it.is_dir()));
    inside.map(|it| it.path()).collect::<Vec<_>>().iter().for_each(|folder| unlock(folder));
}

/// Maps a file of at least `length` bytes. What is written to the map survives a kill, and costs no system call.
/// The caller must be the only process that uses the file.
pub fn map(path: &Path, length: u64) -> io::Result<MmapMut> {
    let mut file = append(path)?;
    // Real zeros, not a hole: touching a hole on a full disk is a fatal signal.
    let missing = length.saturating_sub(file.metadata()?.len());
    io::copy(&mut io::repeat(0).take(missing), &mut file)?;
    let file = OpenOptions::new().read(true).write(true).open(path)?;
    // SAFETY: the file is private to the caller, which never shortens it.
    unsafe { MmapMut::map_mut(file.file()) }
}
