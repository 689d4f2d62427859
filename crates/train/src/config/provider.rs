//! `llm`: the provider and model that `chat`, `reflect` and the model judge call.

use ostler_core::{
    Name,
    config::values,
    money::Micros,
    text::{nearest, not_one_of},
};
use ostler_harness::{Problem, yaml::Node};

use super::Reader;
use crate::llm::Model;

const KEYS: [&str; 8] =
    ["model", "base_url", "api_key_env", "route", "price", "extra_body", "max_tokens", "temperature"];
/// Each one's OpenAI-compatible address, and the variable that holds its key.
const BACKENDS: [(&str, &str, Option<&str>); 7] = [
    ("openai", "https://api.openai.com/v1", Some("OPENAI_API_KEY")),
    ("anthropic", "https://api.anthropic.com/v1", Some("ANTHROPIC_API_KEY")),
    ("deepseek", "https://api.deepseek.com/v1", Some("DEEPSEEK_API_KEY")),
    ("fireworks", "https://api.fireworks.ai/inference/v1", Some("FIREWORKS_API_KEY")),
    ("vllm", "http://localhost:8000/v1", None),
    ("sglang", "http://localhost:30000/v1", None),
    ("ollama", "http://localhost:11434/v1", None),
];

#[derive(Default)]
pub struct Provider {
    pub base_url: Option<String>,
    pub key: Key,
    pub route: Option<Name>,
    /// `cost.rate.*` keys.
    pub rates: Vec<(&'static str, Micros)>,
    /// It has no `model` if none was named.
    pub request: Model,
    /// The top-level `model`, which is the acting agent's.
    pub acting_model: Option<String>,
}

#[derive(Default)]
pub enum Key {
    /// Whatever OpenAI's SDKs would send.
    #[default]
    Usual,
    Variable(String),
    None,
}

impl Reader<'_> {
    pub(super) fn provider(&mut self) -> Provider {
        let mut provider = Provider::default();
        provider.acting_model = self.node("model").and_then(|node| self.reference(node, &mut provider));
        let acting_url = provider.base_url.clone();
        let model = match self.node("llm") {
            Some(node) if node.is_map() => self.settings("llm", &mut provider),
            Some(node) => self.reference(node, &mut provider),
            None => None,
        };
        if let Some(node) = self.node("model").filter(|_| acting_url.is_some() && acting_url != provider.base_url) {
            self.problems.add(node.problem("is at another provider than llm, and a run has one"));
        }
        provider.request.extend(model.or(provider.acting_model.clone()).map(|model| ("model".into(), model.into())));
        provider
    }

    /// `BACKEND/MODEL`. Returns the model.
    fn reference(&mut self, node: &Node, provider: &mut Provider) -> Option<String> {
        let text = self.problems.keep(node.text())?;
        let parts = text.split_once('/').ok_or_else(|| node.problem("write it as BACKEND/MODEL, as in openai/gpt-4o"));
        let (backend, model) = self.problems.keep(parts)?;
        let (built_in, own) = (BACKENDS.iter().find(|known| known.0 == backend), format!("backends.{backend}"));
        if built_in.is_none() && self.node(&format!("{own}.base_url")).is_none() {
            let why = not_one_of(backend, &BACKENDS.map(|known| known.0));
            self.problems.add(node.problem(format!("{why}; or give {own}.base_url")));
        }
        provider.base_url = built_in.map(|known| known.1.into());
        provider.key = built_in.and_then(|known| known.2).map_or(Key::None, |name| Key::Variable(name.into()));
        self.settings(&own, provider);
        Some(model.into())
    }

    /// Returns the model.
    fn settings(&mut self, at: &str, provider: &mut Provider) -> Option<String> {
        let key = |name: &str| format!("{at}.{name}");
        // Hermit lets any key through here, so only one that looks like a slip is an error.
        for (name, node) in self.with(at, |_, node| node.entries())? {
            let meant = if name == "api_key" { Some("api_key_env") } else { nearest(name, KEYS) };
            let slip = meant.filter(|meant| meant != name);
            self.problems.0.extend(slip.map(|meant| node.problem(format!("unknown key; did you mean '{meant}'?"))));
        }
        provider.base_url = self.with(&key("base_url"), |_, node| base_url(node)).or(provider.base_url.take());
        if let Some(variable) = self.with(&key("api_key_env"), |_, node| variable(node)) {
            provider.key = Key::Variable(variable);
        }
        provider.route = self.with(&key("route"), |_, node| node.text()?.parse().map_err(|why| node.problem(why)));
        if self.node(&key("price")).is_some() {
            self.only(&key("price"), &["input", "cached_input", "output"]);
            self.require(&key("price.input")).zip(self.require(&key("price.output")));
        }
        for (part, rate) in
            [("input", "cost.rate.input"), ("cached_input", "cost.rate.cached"), ("output", "cost.rate.output")]
        {
            provider.rates.extend(self.dollars(&key(&format!("price.{part}"))).map(|price| (rate, price)));
        }
        self.request(at, &mut provider.request);
        self.with(&key("model"), |_, node| node.text())
    }

    /// Adds what is given at a key for each request.
    pub(super) fn request(&mut self, at: &str, request: &mut Model) {
        request.extend(self.get::<Model>(&format!("{at}.extra_body")).unwrap_or_default());
        let cap = self.count(&format!("{at}.max_tokens"), 100_000_000);
        request.extend(cap.map(|cap| ("max_tokens".into(), cap.into())));
        let temperature = self.get::<f64>(&format!("{at}.temperature"));
        request.extend(temperature.map(|temperature| ("temperature".into(), temperature.into())));
    }
}

fn base_url(node: &Node) -> Result<String, Problem> {
    let url = node.text()?;
    values::base_url(&url).map(|_| url.trim().into()).map_err(|why| node.problem(why))
}

/// What was given may be the key itself, so it is not repeated.
fn variable(node: &Node) -> Result<String, Problem> {
    let name = node.text().ok().filter(|name| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'));
    name.ok_or_else(|| node.problem("must be the name of an environment variable, not the key"))
}
