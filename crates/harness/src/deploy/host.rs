//! Where each host looks for instructions, skills, roles and tools.

use std::path::Path;

use serde_json::json;

use super::{Options, copy_of, slot::Slot};
use crate::{Harness, exports::Role, tree::File};

ostler_core::words! {
    pub enum Host {
        Codex = "codex",
        ClaudeCode = "claude-code",
        Gemini = "gemini",
        Opencode = "opencode",
    }
}

/// Codex's default for `project_doc_max_bytes`.
pub(super) const CODEX_READS: usize = 32 << 10;

pub(super) struct Wanted {
    pub path: String,
    pub slot: Slot,
    pub content: File,
}

impl Host {
    pub const ALL: [Self; 4] = [Self::Codex, Self::ClaudeCode, Self::Gemini, Self::Opencode];

    /// The host that a built-in kind or an engine preset runs.
    pub fn of_kind(kind: &str) -> Option<Self> {
        if kind == "claude" { Some(Self::ClaudeCode) } else { kind.parse().ok() }
    }

    /// Gemini CLI takes a server's name to end at the first underscore.
    fn server_name(self, id: &str) -> String {
        if self == Self::Gemini { id.into() } else { id.replace('-', "_") }
    }

    /// The flags with which a one-shot run loads the harness's roles and calls its tools without asking.
    pub fn unattended(self, harness: &Harness, workspace: &Path) -> Vec<String> {
        let (tools, server) = (&harness.manifest.tools, self.server_name(&harness.manifest.template.id));
        match self {
            Self::Codex if !tools.is_empty() || !harness.exports.roles.is_empty() => {
                let folder = toml::Value::from(workspace.to_string_lossy().as_ref());
                let trust = format!("--config=projects={{{folder}={{trust_level='trusted'}}}}");
                let approve = format!("--config=mcp_servers.{server}.default_tools_approval_mode='approve'");
                [trust].into_iter().chain((!tools.is_empty()).then_some(approve)).collect()
            }
            Self::ClaudeCode if !tools.is_empty() => vec![format!("--allowedTools=mcp__{server}")],
            Self::Gemini => tools.iter().map(|tool| format!("--allowed-tools=mcp_{server}_{}", tool.name)).collect(),
            _ => Vec::new(),
        }
    }

    pub fn context_file(self) -> &'static str {
        match self {
            Self::Codex | Self::Opencode => "AGENTS.md",
            Self::ClaudeCode => "CLAUDE.md",
            Self::Gemini => "GEMINI.md",
        }
    }

    fn folder(self) -> &'static str {
        match self {
            Self::Codex => ".codex",
            Self::ClaudeCode => ".claude",
            Self::Gemini => ".gemini",
            Self::Opencode => ".opencode",
        }
    }

    /// All that this host needs in a workspace. `exists` looks there.
    pub(super) fn wants(self, harness: &Harness, options: &Options, exists: impl Fn(&str) -> bool) -> Vec<Wanted> {
        let (id, exports) = (&harness.manifest.template.id, &harness.exports);
        let whole = |path, file: &File| Wanted { path, slot: Slot::File, content: file.clone() };
        let mut wanted = Vec::new();
        if !exports.context.trim().is_empty() {
            let content = File::new(exports.context.trim_matches('\n'));
            wanted.push(Wanted { path: self.context_file().into(), slot: Slot::Markdown(id.clone()), content });
        }
        for skill in &exports.skills {
            let source = format!("{}/{}", harness.manifest.skills.as_deref().unwrap_or_default(), skill.name);
            for (rest, file) in harness.tree.below(&source) {
                // Hosts skip a skill whose front matter has a byte order mark before it.
                let clean = crate::text::decode(rest, &file.bytes).ok().filter(|_| rest == "SKILL.md").map(File::new);
                wanted.push(whole(
                    format!("{}/skills/{}/{rest}", self.folder(), skill.name),
                    &clean.unwrap_or(file.clone()),
                ));
            }
        }
        wanted.extend(exports.roles.iter().map(|role| self.role(role)));
        if !harness.manifest.tools.is_empty() {
            wanted.extend(harness.tree.iter().map(|(path, file)| whole(format!("{}/{path}", copy_of(id)), file)));
            wanted.push(self.server(id, options, exists));
        }
        wanted
    }

    fn role(self, Role { name, description, body }: &Role) -> Wanted {
        let name = if self == Self::Codex { name.replace('-', "_") } else { name.replace('_', "-") };
        let (description, body) = (description.trim(), body.trim());
        let (extension, text) = if self == Self::Codex {
            let role = toml::toml! { name = (name.as_str()) description = description developer_instructions = body };
            ("toml", role.to_string())
        } else {
            let mode = if self == Self::Opencode { "mode: subagent\n" } else { "" };
            ("md", format!("---\nname: {}\ndescription: {}\n{mode}---\n{body}\n", json!(name), json!(description)))
        };
        Wanted {
            path: format!("{}/agents/{name}.{extension}", self.folder()),
            slot: Slot::File,
            content: File::new(text),
        }
    }

    fn server(self, id: &str, options: &Options, exists: impl Fn(&str) -> bool) -> Wanted {
        let (program, seconds) = (options.program.as_str(), options.tool_seconds.to_string());
        let mut args = vec!["harness", "serve", "--deployed", id, "--timeout", &seconds];
        args.extend(options.python.iter().flat_map(|python| ["--python", python]));
        // The host waits a little longer, so that the model hears why a call ended.
        let patience = options.tool_seconds + 10;
        let name = self.server_name(id);
        let (path, section, entry) = match self {
            Self::Codex => {
                let entry =
                    toml::toml! { command = program args = args tool_timeout_sec = (patience as i64) required = true };
                let content = File::new(format!("[mcp_servers.{name}]\n{}", entry.to_string().trim_end()));
                return Wanted { path: ".codex/config.toml".into(), slot: Slot::Toml(id.into()), content };
            }
            Self::ClaudeCode => (".mcp.json", "mcpServers", json!({"type": "stdio", "command": program, "args": args})),
            Self::Gemini => {
                let entry = json!({"command": program, "args": args, "timeout": patience * 1000});
                (".gemini/settings.json", "mcpServers", entry)
            }
            Self::Opencode => {
                args.insert(0, program);
                let path = if exists("opencode.jsonc") { "opencode.jsonc" } else { "opencode.json" };
                (path, "mcp", json!({"type": "local", "command": args, "timeout": patience * 1000}))
            }
        };
        let slot = Slot::Json { section: section.into(), name };
        Wanted { path: path.into(), slot, content: File::new(entry.to_string()) }
    }

    /// What the user must know or do before this host uses the harness. `existed` is of the workspace as it was.
    pub(super) fn notes(self, harness: &Harness, by_hand: bool, existed: impl Fn(&str) -> bool) -> Vec<String> {
        let (tools, roles) = (by_hand && !harness.manifest.tools.is_empty(), !harness.exports.roles.is_empty());
        let context = !harness.exports.context.trim().is_empty();
        let hides = |other| context && existed(other) && !existed(self.context_file());
        let notes: &[(bool, &str)] = match self {
            Self::Codex => &[
                (
                    tools || (by_hand && roles),
                    "Codex loads tools and roles only in a project that you have told it to trust",
                ),
                (context && existed("AGENTS.override.md"), "Codex reads AGENTS.override.md and not AGENTS.md"),
            ],
            Self::ClaudeCode => &[
                (tools, "Claude Code may ask once before it starts the tools' server"),
                (
                    hides("AGENTS.md"),
                    "beside a CLAUDE.md, Claude Code skips AGENTS.md; add the line `@AGENTS.md` to keep it",
                ),
            ],
            Self::Gemini => &[
                (by_hand, "Gemini CLI loads a harness only in a folder that you have told it to trust"),
                (roles, "Gemini CLI asks before it enables a project's roles"),
            ],
            Self::Opencode => &[(hides("CLAUDE.md"), "beside an AGENTS.md, opencode skips CLAUDE.md")],
        };
        notes.iter().filter(|(applies, _)| *applies).map(|(_, note)| note.to_string()).collect()
    }
}
