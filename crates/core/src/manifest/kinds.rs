//! The built-in kinds, which are manifests like any other.

use super::{Manifest, Node, parse};
use crate::{ErrorKind, Name, Result, text::not_one_of};

pub const KINDS: &[(&str, &str)] = &[
    ("acp", include_str!("../../kinds/acp.toml")),
    ("claude", include_str!("../../kinds/claude.toml")),
    ("codex", include_str!("../../kinds/codex.toml")),
    ("gemini", include_str!("../../kinds/gemini.toml")),
    ("hermes", include_str!("../../kinds/hermes.toml")),
    ("hermes-acp", include_str!("../../kinds/hermes-acp.toml")),
    ("mock", include_str!("../../kinds/mock.toml")),
    ("opencode", include_str!("../../kinds/opencode.toml")),
];

pub fn built_in(kind: &str) -> Result<Manifest> {
    let Some((_, text)) = KINDS.iter().find(|(name, _)| *name == kind) else {
        let names: Vec<_> = KINDS.iter().map(|(name, _)| *name).collect();
        let error = ErrorKind::Usage.error(format!("unknown kind: {}", not_one_of(kind, &names)));
        return Err(error.hint("for a program of your own, use --manifest"));
    };
    Node::read(kind, text, parse::read)
}

/// The adapter of a command under `ostler run`.
pub fn foreground() -> Result<Manifest> {
    Node::read("run", include_str!("../../kinds/run.toml"), parse::read)
}

/// The adapter of an agent that has engines. It goes by the `kind` of its default engine, if that has one.
pub fn engine(kind: Option<&Name>) -> Result<Manifest> {
    let manifest = Node::read("engine", include_str!("../../kinds/engine.toml"), parse::read)?;
    Ok(Manifest { kind: kind.cloned().unwrap_or(manifest.kind.clone()), ..manifest })
}

#[test]
fn every_kind_is_valid_and_named_as_listed() {
    for (kind, _) in KINDS {
        assert_eq!(&*built_in(kind).unwrap().kind, *kind);
    }
    foreground().and(engine(None)).unwrap();
}
