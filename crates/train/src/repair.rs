//! Making a learner's edit pass the template's rules, by putting back as few files as can be.

use ostler_core::Result;
use ostler_harness::{Problem, tree::Tree};

use crate::{edit, journal::Repair};

/// When a problem names no file, at most this many are tried one by one.
const MOST_TRIED: usize = 20;

fn put_back(tree: &mut Tree, parent: &Tree, path: &str) {
    match parent.get(path) {
        Some(file) => tree.insert(path, file.clone()).expect("it came from a tree"),
        None => tree.remove(path),
    }
}

/// `parent` must pass `check`. `unread` are files of the edit that could not be taken in, such as links.
pub fn repair(
    parent: &Tree,
    mut tree: Tree,
    unread: Vec<Problem>,
    check: impl Fn(&Tree) -> Result<Vec<Problem>>,
) -> Result<(Tree, Vec<Repair>)> {
    let mut repairs = Vec::new();
    let is_in =
        |path: &str, place: &str| path.strip_prefix(place).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'));
    let changed = |tree: &Tree| edit::changed(parent, tree).map(String::from).collect::<Vec<_>>();
    for Problem { path: place, problem, .. } in unread {
        let hidden = changed(&tree).into_iter().filter(|path| place.is_empty() || is_in(path, &place));
        hidden.for_each(|path| put_back(&mut tree, parent, &path));
        repairs.push(Repair { path: place, reason: problem });
    }
    while tree != *parent {
        let (problems, changed) = (check(&tree)?, changed(&tree));
        let Some(first) = problems.first() else { break };
        let named = |problem: &Problem| changed.binary_search(&problem.path).is_ok();
        let mut blamed: Vec<_> =
            problems.iter().filter(|it| named(it)).map(|it| (&it.path, it.problem.clone())).collect();
        if blamed.is_empty() {
            let mut suspects: Vec<_> = changed.iter().collect();
            // A new file is likelier to be one too many than an old one is to have gone wrong.
            suspects.sort_by_key(|&path| (!is_in(path, &first.path), parent.contains_key(path)));
            for &path in suspects.iter().take(if changed.len() > 1 { MOST_TRIED } else { 0 }) {
                let mut without = tree.clone();
                put_back(&mut without, parent, path);
                if !check(&without)?.contains(first) {
                    suspects = vec![path];
                    break;
                }
            }
            blamed = suspects.into_iter().map(|path| (path, first.to_string())).collect();
        }
        for (path, reason) in blamed {
            put_back(&mut tree, parent, path);
            repairs.push(Repair { path: path.clone(), reason });
        }
    }
    Ok((tree, repairs))
}

#[cfg(test)]
mod tests {
    use ostler_harness::tree::File;

    use super::*;

    #[test]
    fn a_problem_that_names_no_file_costs_only_the_file_at_fault() {
        let tree = |files: &[(&str, &str)]| {
            let mut tree = Tree::default();
            files.iter().for_each(|(path, text)| tree.insert(path, File::new(text)).unwrap());
            tree
        };
        let check =
            |tree: &Tree| Ok(tree.values().filter(|it| *it.bytes == *b"bad").map(|_| Problem::new("", "no")).collect());
        let (parent, edited) = (tree(&[("a", "1"), ("b", "1")]), tree(&[("a", "2"), ("b", "bad"), ("c", "2")]));
        let (repaired, repairs) = repair(&parent, edited, Vec::new(), check).unwrap();
        assert_eq!(repaired, tree(&[("a", "2"), ("b", "1"), ("c", "2")]));
        assert_eq!(repairs.iter().map(Repair::to_string).collect::<Vec<_>>(), ["b: no"]);
    }
}
