//! What an edit did, line by line.

use std::{
    collections::{BTreeSet, HashSet},
    time::{Duration, Instant},
};

use ostler_harness::{
    CARD,
    text::BOM,
    tree::{File, Tree},
};
use similar::{Algorithm, DiffTag, TextDiff};

/// After this long a diff is finished coarsely.
const DIFF_TIME: Duration = Duration::from_secs(2);

/// Lines are trimmed, and one that only moved is in no list.
#[derive(Debug, Default, PartialEq)]
pub struct Changes {
    pub added: Vec<String>,
    pub lost: Vec<String>,
    /// The lost lines that were not replaced one for one.
    pub dropped: Vec<String>,
    /// The files that changed are shorter by a tenth or more.
    pub shortens: bool,
}

pub fn changed<'a>(from: &'a Tree, to: &'a Tree) -> impl Iterator<Item = &'a str> {
    let paths: BTreeSet<_> = from.keys().chain(to.keys()).collect();
    paths.into_iter().filter(|&path| path != CARD && from.get(path) != to.get(path)).map(String::as_str)
}

/// Empty if the file is absent, and `None` if it is not text.
fn text<'a>(tree: &'a Tree, path: &str) -> Option<&'a str> {
    tree.get(path).map_or(Some(""), |file| str::from_utf8(&file.bytes).ok())
}

fn bare(line: &str) -> &str {
    line.trim_start_matches(BOM).trim()
}

fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.lines().map(bare).filter(|line| !line.is_empty())
}

/// Each stretch of the new text, after the old lines that were dropped where it stands.
fn hunks<'a>(old: &'a str, new: &'a str) -> Vec<(Vec<&'a str>, Vec<&'a str>)> {
    let present: HashSet<_> = lines(new).collect();
    let [old, new] = [old, new].map(|text| text.split_inclusive('\n').collect::<Vec<_>>());
    let [before, after] = [&old, &new].map(|lines| lines.iter().map(|line| bare(line)).collect::<Vec<_>>());
    let ops =
        similar::capture_diff_slices_deadline(Algorithm::Myers, &before, &after, Some(Instant::now() + DIFF_TIME));
    let hunk = |(tag, was, is): (DiffTag, std::ops::Range<usize>, std::ops::Range<usize>)| {
        let is_uneven = tag != DiffTag::Equal && was.len() != is.len();
        let gone = old[was].iter().filter(|line| is_uneven && !bare(line).is_empty() && !present.contains(bare(line)));
        (gone.copied().collect(), new[is].to_vec())
    };
    ops.iter().map(|op| hunk(op.as_tag_tuple())).collect()
}

pub fn changes(from: &Tree, to: &Tree) -> Changes {
    let (mut changes, mut sizes) = (Changes::default(), (0, 0));
    for (old, new) in changed(from, to).filter_map(|path| text(from, path).zip(text(to, path))) {
        let only = |these, others| {
            let others: HashSet<_> = lines(others).collect();
            lines(these).filter(move |line| !others.contains(line)).map(String::from)
        };
        changes.added.extend(only(new, old));
        changes.lost.extend(only(old, new));
        changes.dropped.extend(hunks(old, new).iter().flat_map(|hunk| &hunk.0).map(|line| bare(line).into()));
        sizes = (sizes.0 + old.len(), sizes.1 + new.len());
    }
    Changes { shortens: sizes.1 < sizes.0 && sizes.1 * 10 <= sizes.0 * 9, ..changes }
}

/// `to`, with each text file that differs from `from`'s passed through `rewrite(old, new)`.
fn rewritten(from: &Tree, to: &Tree, rewrite: impl Fn(&str, &str) -> String) -> Tree {
    let mut tree = to.clone();
    for path in changed(from, to) {
        let Some((old, new)) = text(from, path).zip(text(to, path)) else { continue };
        let (text, Some(file)) = (rewrite(old, new), to.get(path).or(from.get(path))) else { continue };
        if text != new {
            tree.insert(path, File { executable: file.executable, ..File::new(text) }).expect("it came from a tree");
        }
    }
    tree
}

/// Puts dropped lines back where they stood.
pub fn restore(from: &Tree, to: &Tree, wanted: &[String]) -> Tree {
    let wanted: HashSet<_> = wanted.iter().map(String::as_str).collect();
    rewritten(from, to, |old, new| {
        let mut text = String::new();
        for (dropped, present) in hunks(old, new) {
            for line in dropped.into_iter().filter(|line| wanted.contains(bare(line))).chain(present) {
                if !text.is_empty() && !text.ends_with('\n') {
                    text.push('\n');
                }
                text += line;
            }
        }
        text
    })
}

/// Leaves out the new lines that `is_unwanted`.
pub fn without_new_lines(from: &Tree, to: &Tree, is_unwanted: impl Fn(&str) -> bool) -> Tree {
    rewritten(from, to, |old, new| {
        let known: HashSet<_> = lines(old).collect();
        new.split_inclusive('\n').filter(|line| known.contains(bare(line)) || !is_unwanted(line)).collect()
    })
}

pub fn unified(from: &Tree, to: &Tree) -> String {
    let file = |path: &str| {
        let name =
            |tree: &Tree, side| if tree.contains_key(path) { format!("{side}/{path}") } else { "/dev/null".into() };
        let (before, after) = (name(from, "a"), name(to, "b"));
        match text(from, path).zip(text(to, path)) {
            Some((old, new)) if old != new => {
                let diff = TextDiff::configure().timeout(DIFF_TIME).diff_lines(old, new);
                diff.unified_diff().header(&before, &after).to_string()
            }
            _ => format!("Files {before} and {after} differ\n"),
        }
    };
    changed(from, to).map(file).collect()
}

#[cfg(test)]
pub mod tests {
    use proptest::prelude::*;

    use super::*;

    pub fn tree(text: &str) -> Tree {
        let mut tree = Tree::default();
        tree.insert(ostler_harness::CONTEXT, File::new(text)).unwrap();
        tree
    }

    #[test]
    fn a_reworded_or_moved_line_is_not_dropped() {
        let found = changes(&tree("a\r\nb\r\nc\r\nd\r\ne\r\nf\r\n"), &tree("f\na\nB\nc\ne"));
        assert_eq!(
            (found.added, found.lost, found.dropped),
            (vec!["B".into()], vec!["b".into(), "d".into()], vec!["d".into()])
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]
        #[test]
        fn restoring_adds_the_dropped_lines_and_loses_none(old in "([a-h]{0,1}\n){0,12}[a-h]?", new in "([a-h]{0,1}\n){0,12}[a-h]?") {
            let (from, to) = (tree(&old), tree(&new));
            let dropped = changes(&from, &to).dropped;
            let mended = changes(&to, &restore(&from, &to, &dropped));
            prop_assert!(mended.lost.is_empty());
            prop_assert_eq!(BTreeSet::from_iter(mended.added), BTreeSet::from_iter(dropped));
        }
    }
}
