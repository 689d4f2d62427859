//! Telling a file from its copies.

use std::{io, os::unix::fs::MetadataExt, path::Path};

use crate::os;

/// Stays the same for one file until the machine restarts. A copy has another, and so has a copy of the whole disk.
/// `None` if this boot cannot be told from another.
pub fn of(path: &Path) -> io::Result<Option<String>> {
    let file = fs_err::metadata(path)?;
    let born = file.created().ok().and_then(|born| born.duration_since(std::time::UNIX_EPOCH).ok());
    // A birth begins with the boot's id where there is one. Elsewhere, the first process is as old as the boot.
    let first = os::identify(1).map(|first| first.birth);
    let boot = first.as_deref().and_then(|birth| birth.split('/').next()).filter(|boot| !boot.is_empty());
    Ok(boot.map(|boot| format!("{boot}/{}/{}/{}", file.dev(), file.ino(), born.unwrap_or_default().as_nanos())))
}
