//! What a program needs in order to start: its interpreter, its environment and its packages.

use std::{
    collections::HashSet,
    ffi::{CStr, OsStr, c_int, c_void},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use ostler_core::api::Env;

use super::view::{View, Walk, walk};
use crate::{
    files,
    sandbox::{find_program, is_program},
};

/// Never the whole folder, which may be a project or someone's home.
const VENV: [&str; 4] = ["bin", "lib", "lib64", "pyvenv.cfg"];
const CONDA: [&str; 5] = ["bin", "lib", "libexec", "share", "ssl"];
const PYENV: [&str; 7] = ["bin", "libexec", "plugins", "pyenv.d", "shims", "version", "versions"];

/// The programs that a script's first line names: one, or `env` and the one that it looks up.
pub fn interpreters(script: &Path, env: &Env) -> Vec<PathBuf> {
    let line = crate::script::first_line(script).unwrap_or_default();
    let mut words = line.split_ascii_whitespace();
    let Some(first) = words.next().map(PathBuf::from) else { return Vec::new() };
    let named = words.find(|word| !word.starts_with('-') && !word.contains('=')).filter(|_| first.ends_with("env"));
    [first].into_iter().chain(named.and_then(|name| find_program(name, env))).collect()
}

/// The outermost `node_modules` that holds the file.
pub fn package_tree(file: &Path) -> Option<&Path> {
    file.ancestors().filter(|folder| folder.ends_with("node_modules")).last()
}

/// The folder of pyenv, or of a tool like it, if the file is one of its shims.
pub fn shim_root(file: &Path) -> Option<&Path> {
    file.parent().filter(|folder| folder.ends_with("shims"))?.parent().filter(|root| root.join("versions").is_dir())
}

/// Shows the base Python of each virtual environment that is one of these folders, or has a usual name in one.
/// One that the program could have made is passed over, since it could link to anything.
pub fn show_base_pythons(view: &mut View, folders: &[PathBuf], env: &Env) {
    let places = folders.iter().flat_map(|folder| ["", ".venv", "venv"].map(|name| folder.join(name)));
    let venvs = places.filter(|it| it.join("pyvenv.cfg").is_file() && view.is_fixed(it));
    let pythons = venvs.map(|it| it.join("bin/python")).collect();
    show(view, pythons, env);
}

pub fn show(view: &mut View, mut programs: Vec<PathBuf>, env: &Env) {
    let mut seen = HashSet::new();
    while let Some(program) = programs.pop() {
        let Ok(way) = walk(&program) else { continue };
        if !way.end.is_file() || view.hides(&way.end) || !seen.insert(program.clone()) {
            continue;
        }
        view.offer(&program);
        programs.extend(interpreters(&way.end, env).into_iter().filter(|it| is_program(it)));
        for file in way.links.iter().map(|(link, _)| link).chain([&way.end]) {
            package_tree(file).into_iter().for_each(|tree| view.offer(tree));
            shim_root(file).into_iter().for_each(|root| show_parts(view, root, &PYENV));
            let Some(prefix) = file.parent().filter(|folder| folder.ends_with("bin")).and_then(Path::parent) else {
                continue;
            };
            if let Ok(settings) = files::read_text(&prefix.join("pyvenv.cfg"), 1 << 16) {
                show_parts(view, prefix, &VENV);
                // A program in a writable `bin` could have planted both the settings and this link.
                let is_genuine = |way: Walk| way.end.file_name().is_some_and(is_python) && is_program(&way.end);
                programs.extend(Some(prefix.join("bin/python")).filter(|it| walk(it).is_ok_and(is_genuine)));
                let home = settings.lines().filter_map(|line| line.split_once('=')).find(|it| it.0.trim() == "home");
                home.and_then(|it| Path::new(it.1.trim()).parent()).into_iter().for_each(|it| show_python(view, it));
            } else if prefix.join("conda-meta").is_dir() || file.file_name().is_some_and(is_python) {
                show_python(view, prefix);
            }
        }
    }
}

/// The libraries outside the system's folders that this process has loaded, as a program that embeds Ostler may.
pub fn own_libraries() -> Vec<PathBuf> {
    let mut names = Vec::<PathBuf>::new();
    extern "C" fn note(library: *mut libc::dl_phdr_info, _: usize, names: *mut c_void) -> c_int {
        // SAFETY: the loader passes a live record with a null-ended name, and the pointer given to it below.
        let (name, names) = unsafe { (CStr::from_ptr((*library).dlpi_name), &mut *names.cast::<Vec<PathBuf>>()) };
        names.push(OsStr::from_bytes(name.to_bytes()).into());
        0
    }
    // SAFETY: `note` runs only during this call.
    unsafe { libc::dl_iterate_phdr(Some(note), (&raw mut names).cast()) };
    names.retain(|name| {
        name.is_absolute() && !["/lib", "/lib64", "/usr/lib", "/usr/lib64"].iter().any(|it| name.starts_with(it))
    });
    names
}

fn is_python(name: &OsStr) -> bool {
    ["python", "pypy"].iter().any(|start| name.as_encoded_bytes().starts_with(start.as_bytes()))
}

fn show_python(view: &mut View, prefix: &Path) {
    let mut libraries = prefix.join("lib").read_dir().into_iter().flatten().flatten();
    if prefix.join("conda-meta").is_dir() {
        show_parts(view, prefix, &CONDA);
    } else if prefix != "/usr" && libraries.any(|it| is_python(&it.file_name()) && it.path().join("os.py").is_file()) {
        show_parts(view, prefix, &["lib", "lib64"]);
    }
}

fn show_parts(view: &mut View, folder: &Path, parts: &[&str]) {
    parts.iter().for_each(|part| view.offer(&folder.join(part)));
}
