//! The SHA-256 of engines' files. A program can be hundreds of megabytes, so an untouched one is not read again.

use std::{
    collections::HashMap,
    io::{self, BufRead, BufReader},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use aws_lc_rs::digest::{Context, SHA256};
use jiff::{SignedDuration, Timestamp};
use ostler_core::{Error, engine::Fault, store::SealedEngine};
use parking_lot::Mutex;

/// File times are coarse, so a file changed this lately could change again and keep its time.
const SETTLING: SignedDuration = SignedDuration::from_secs(2);

/// The device, inode and size, and the time of the last change, which no user can set.
type Stamp = ([u64; 3], i64, i64);

#[derive(Default)]
pub struct Digests(Mutex<HashMap<PathBuf, (Stamp, String)>>);

impl Digests {
    /// Blocks.
    pub fn of(&self, path: &Path) -> io::Result<String> {
        let found = fs_err::metadata(path)?;
        if !found.is_file() {
            return Err(io::Error::other(format!("{} is not a file", path.display())));
        }
        let stamp = ([found.dev(), found.ino(), found.len()], found.ctime(), found.ctime_nsec());
        if let Some((_, digest)) = self.0.lock().get(path).filter(|(known, _)| *known == stamp) {
            return Ok(digest.clone());
        }
        let has_settled = found.ctime() < (Timestamp::now() - SETTLING).as_second();
        let (mut file, mut hash) = (BufReader::new(fs_err::File::open(path)?), Context::new(&SHA256));
        while let chunk @ [_, ..] = file.fill_buf()? {
            let length = chunk.len();
            hash.update(chunk);
            file.consume(length);
        }
        let digest = hex::encode(hash.finish());
        if has_settled {
            self.0.lock().insert(path.into(), (stamp, digest.clone()));
        }
        Ok(digest)
    }

    /// Fails unless each of the engine's files is as it was sealed. Blocks.
    pub fn verify(&self, engine: &SealedEngine) -> Result<(), (Fault, Error)> {
        engine.digests.iter().try_for_each(|(path, sealed)| match self.of(path) {
            Ok(digest) if digest == *sealed => Ok(()),
            Ok(_) => Err((Fault::Changed, Fault::Changed.error(path.display()))),
            Err(error) => Err((Fault::Spawn, Fault::Spawn.error(error))),
        })
    }
}
