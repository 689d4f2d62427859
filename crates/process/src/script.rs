//! The `#!` line of a script.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use ostler_core::api::Env;

use crate::sandbox::find_program;

pub const CRLF: &str = "has CRLF line ends, which break its #! line; save it with LF";

/// What follows `#!`, with any CR at its end.
pub fn first_line(program: &Path) -> Option<String> {
    let mut start = Vec::new();
    program.is_file().then(|| File::open(program))?.ok()?.take(256).read_to_end(&mut start).ok()?;
    String::from_utf8_lossy(&start).strip_prefix("#!")?.split('\n').next().map(String::from)
}

/// The system says that a script is missing when its interpreter is.
pub(crate) fn explain(error: io::Error, program: impl AsRef<Path>, env: &Env) -> io::Error {
    let script = find_program(program, env).filter(|_| error.kind() == io::ErrorKind::NotFound);
    let line = script.and_then(|script| first_line(&script)).unwrap_or_default();
    match line.split([' ', '\t']).find(|word| !word.is_empty()).filter(|word| !Path::new(word).exists()) {
        Some(_) if line.ends_with('\r') => io::Error::other(format!("it {CRLF}")),
        Some(missing) => io::Error::other(format!("its #! line names {missing}, which was not found")),
        None => error,
    }
}
