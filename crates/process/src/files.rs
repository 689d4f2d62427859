//! Files that only their owner may read.

use std::{
    fs::{DirBuilder, Permissions},
    io::{self, Read, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt as _, PermissionsExt},
    path::Path,
};

use fs_err::{File, OpenOptions, os::unix::fs::OpenOptionsExt};
use memmap2::MmapMut;
use ostler_core::text;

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

/// Adds a whole JSON line to a file that is open to append, or none of it: a later line would join a torn one.
pub fn add_line(mut file: &std::fs::File, record: &impl serde::Serialize) -> io::Result<()> {
    let (length, line) = (file.metadata()?.len(), serde_json::to_string(record)? + "\n");
    file.write_all(line.as_bytes()).inspect_err(|_| drop(file.set_len(length)))
}

/// Reads a plain file of at most `limit` bytes. The error does not name the file.
pub fn read(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let file = std::fs::OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
    match file.metadata()? {
        metadata if !metadata.is_file() => Err(io::Error::other("is not a plain file")),
        metadata if metadata.len() > limit => Err(too_large(limit)),
        _ => read_whole(file, limit),
    }
}

fn too_large(limit: u64) -> io::Error {
    io::Error::new(io::ErrorKind::FileTooLarge, format!("is larger than {} bytes", text::grouped(limit)))
}

fn read_whole(source: impl Read, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if source.take(limit + 1).read_to_end(&mut bytes)? as u64 > limit { Err(too_large(limit)) } else { Ok(bytes) }
}

/// As [`read`], for UTF-8. A byte order mark is dropped, and the error names the file.
pub fn read_text(path: &Path, limit: u64) -> io::Result<String> {
    decode(path, read(path, limit))
}

/// As [`read_text`], for standard input. Line ends at its end are dropped too.
pub fn read_input(limit: u64) -> io::Result<String> {
    let text = decode("standard input".as_ref(), read_whole(io::stdin(), limit))?;
    Ok(text.trim_end_matches(['\r', '\n']).into())
}

fn decode(name: &Path, bytes: io::Result<Vec<u8>>) -> io::Result<String> {
    let placed = |(line, why)| io::Error::new(io::ErrorKind::InvalidData, format!("{}:{line}: {why}", name.display()));
    Ok(text::utf8(&bytes.map_err(naming(name))?).map_err(placed)?.trim_start_matches(text::BOM).into())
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
