//! The table of config keys. Validation and the reference page both come from it.

use std::str::FromStr;

use super::{Network, Permissions, SECRET_PREFIX, values};
use crate::{Name, budget::Action, lifecycle::RestartPolicy, money::Micros};

pub struct Key {
    pub name: &'static str,
    pub value: &'static str,
    pub about: &'static str,
    pub(super) check: fn(&str) -> Result<(), String>,
}

const fn key(name: &'static str, (value, check): Kind, about: &'static str) -> Key {
    Key { name, value, about, check }
}

fn parses<T: FromStr<Err: ToString>>(text: &str) -> Result<(), String> {
    text.parse::<T>().map(drop).map_err(|problem| problem.to_string())
}

fn secret_reference(text: &str) -> Result<(), String> {
    super::secret_name(text).map(drop).ok_or_else(|| {
        format!("it must be a {SECRET_PREFIX}NAME reference, not the key; store the key with `ostler secret set NAME`")
    })
}

type Kind = (&'static str, fn(&str) -> Result<(), String>);

const TEXT: Kind = ("text", |_| Ok(()));
const TOKENS: Kind = ("tokens", |text| values::count(text).map(drop));
const DOLLARS: Kind = ("dollars", parses::<Micros>);
const RATE: Kind = ("dollars per million tokens", parses::<Micros>);
const SECONDS: Kind = ("seconds", values::seconds);
const WORDS: Kind = ("shell-quoted words, or a JSON list", |text| values::words(text).map(drop));

const PATHS: Kind = ("absolute paths, shell-quoted or as a JSON list", values::paths);

pub const KEYS: &[Key] = &[
    key("model", TEXT, "Passed to the agent. It also prices usage lines that name no model."),
    key("workdir", ("folder", values::absolute), "Where the agent runs. Default: its home."),
    key("harness", ("folder", values::absolute), "A harness to check and deploy in the work folder at each start."),
    key(
        "restart.policy",
        ("on-failure, always, never", parses::<RestartPolicy>),
        "When an agent that ends by itself is started again. Default: on-failure.",
    ),
    key("budget.tokens.per_run", TOKENS, "Input plus output, from a start to its final stop."),
    key("budget.tokens.daily", TOKENS, "Input plus output, from local midnight."),
    key("budget.tokens.cumulative", TOKENS, "Input plus output, for all time."),
    key("budget.dollars.per_run", DOLLARS, "Spend from a start to its final stop."),
    key("budget.dollars.daily", DOLLARS, "Spend from local midnight."),
    key("budget.dollars.cumulative", DOLLARS, "Spend for all time."),
    key(
        "budget.pool",
        ("name", parses::<crate::pool::PoolName>),
        "A pool from `ostler pool create`, held beside its own limits.",
    ),
    key(
        "budget.breach_action",
        ("pause, stop, block, warn", parses::<Action>),
        "What happens at a limit. Only warn lets the spending go on. Default: pause.",
    ),
    key("cost.rate.input", RATE, "With cost.rate.output, replaces the built-in prices."),
    key("cost.rate.output", RATE, "With cost.rate.input, replaces the built-in prices."),
    key("cost.rate.cached", RATE, "The price of cache reads. Default: cost.rate.input."),
    key(
        "metering.upstream_base_url",
        ("URL", |text| values::base_url(text).map(drop)),
        "The provider, as its own SDK would be given it: with /v1 for OpenAI, without for Anthropic and Gemini.",
    ),
    key(
        "metering.api_key",
        ("secret:NAME", secret_reference),
        "The provider key. The meter adds it to each call, and the agent gets a dummy.",
    ),
    key("metering.route", ("name", parses::<Name>), "A route from `ostler route add`, for the URL and the key."),
    key(
        "metering.allow_unmetered",
        WORDS,
        "Paths, such as /images/generations, that may be called under a hard budget although they are not metered.",
    ),
    key(
        "metering.timeout_secs",
        SECONDS,
        "How long the provider may stay silent before the call is given up. Default: 900.",
    ),
    key("metering.base_url", TEXT, "Reserved: Ostler fills in the meter's address at each start."),
    key("memory.dir", TEXT, "Reserved: Ostler fills in the folder when filesystem memory is attached."),
    key(
        "logs.max_size",
        ("size, such as 200MB", |text| values::size(text).map(drop)),
        "How much of the newest output is kept. Default: 50MB.",
    ),
    key("acp.command", TEXT, "The program of an ACP agent, in place of its adapter's."),
    key("acp.args", WORDS, "Its arguments, in place of its adapter's."),
    key(
        "acp.permissions",
        ("ask, deny, allow", parses::<Permissions>),
        "The answer when an ACP agent asks leave to act. Default: ask, which denies if nobody is at a terminal.",
    ),
    key("acp.handshake_secs", SECONDS, "How long an ACP agent may take over each step of its handshake. Default: 20."),
    key("acp.auth_method", TEXT, "The method to use if the agent asks for authentication. Default: its first."),
    key(
        "acp.mcp_servers",
        ("JSON object", |text| values::mcp_servers(text).map(drop)),
        r#"MCP servers for each session: `{"NAME": {"command": "...", "args": [], "env": {}}}`."#,
    ),
    key(
        "serve.listen",
        ("address, or a port on loopback", |text| values::address(text).map(drop)),
        "Where a running engine or ACP agent serves its peers. Port 0 picks a free one. Default: it does not serve.",
    ),
    key("serve.description", TEXT, "What the agent card says that the agent does."),
    key(
        "serve.idle_secs",
        SECONDS,
        "How long a caller's own process of an ACP agent outlives its last turn. Default: 300.",
    ),
    key(
        "turns.parallel",
        ("1 to 65535", parses::<std::num::NonZeroU16>),
        "How many turns of an engine or a served agent run at once. One caller gets half at most. Default: 32.",
    ),
    key(
        "sandbox.enabled",
        ("true, false", |text| values::flag(text).map(drop)),
        "Whether the agent runs in the sandbox. Default: true for engines, served agents and rollouts.",
    ),
    key(
        "sandbox.network",
        ("host, none, meter", parses::<Network>),
        "What a sandboxed agent can reach: any address, none, or only the meter. Default: host.",
    ),
    key("sandbox.read", PATHS, "Files and folders that a sandboxed agent may read."),
    key("sandbox.write", PATHS, "Files and folders that a sandboxed agent may change."),
];
