//! The built-in templates. Each adds to the one before it.

use crate::tree::{File, Tree};

pub const NAMES: [&str; 3] = ["prompt-only", "skills", "full"];

macro_rules! text {
    ($($file:literal),+) => {
        concat!($(include_str!(concat!("../templates/", $file))),+)
    };
}

const LAYERS: [&[(&str, &str)]; 3] = [
    &[
        ("adapter.yaml", text!("prompt-only/adapter.yaml")),
        ("ADAPTER.md", text!("prompt-only/ADAPTER.md")),
        ("EVOLVER.md", text!("prompt-only/EVOLVER.md")),
        ("README.md", text!("prompt-only/README.md")),
    ],
    &[
        ("adapter.yaml", text!("skills/adapter.yaml")),
        ("EVOLVER.md", text!("prompt-only/EVOLVER.md", "skills/EVOLVER.md")),
        ("skills/review-answer/SKILL.md", text!("skills/SKILL.md")),
    ],
    &[
        ("adapter.yaml", text!("full/adapter.yaml")),
        ("EVOLVER.md", text!("prompt-only/EVOLVER.md", "skills/EVOLVER.md", "full/EVOLVER.md")),
        ("agents/reviewer.md", text!("full/reviewer.md")),
        ("check.py", text!("full/check.py")),
        ("tools.py", text!("full/tools.py")),
    ],
];

/// By `id` or `id@version`.
pub fn built_in(name: &str) -> Option<Tree> {
    let last = NAMES.iter().position(|&id| id == name.strip_suffix("@1.0").unwrap_or(name))?;
    let mut tree = Tree::default();
    for (path, text) in LAYERS[..=last].concat() {
        tree.insert(path, File::new(text)).expect("the paths are plain");
    }
    Some(tree)
}
