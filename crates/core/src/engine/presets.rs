//! Built-in entries, which are entries like any other.

use super::Entry;

pub const PRESETS: &[(&str, &str)] = &[
    ("claude", include_str!("../../engines/claude.json")),
    ("codex", include_str!("../../engines/codex.json")),
    ("gemini", include_str!("../../engines/gemini.json")),
    ("opencode", include_str!("../../engines/opencode.json")),
    ("process", include_str!("../../engines/process.json")),
    ("text", include_str!("../../engines/text.json")),
];

pub fn preset(name: &str) -> Option<Entry> {
    let name = if name == "claude-code" { "claude" } else { name };
    Entry::parse(name, PRESETS.iter().find(|(known, _)| *known == name)?.1).ok()
}

#[test]
fn every_preset_is_valid() {
    for (name, _) in PRESETS {
        Entry { file: "/bin/true".into(), ..preset(name).unwrap() }.check().unwrap();
    }
}
