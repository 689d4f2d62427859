use std::sync::Arc;

use ostler_core::{budget::Budget, config::Config, money::Rates, usage::Tokens};

use crate::pricing::Pricing;

/// The settings that apply at once.
#[derive(Clone, Debug, Default)]
pub struct Terms {
    pub budget: Budget,
    pub rates: Option<Rates>,
    /// Prices usage lines that name no known model.
    pub model: Arc<str>,
    pub allowed_unmetered: Vec<String>,
}

impl Terms {
    pub fn of(config: &Config) -> Self {
        Self {
            budget: config.budget(),
            rates: config.rates(),
            model: config.get("model").unwrap_or_default().into(),
            allowed_unmetered: config.words("metering.allow_unmetered").unwrap_or_default(),
        }
    }

    /// The nano-dollars of a usage line, if it has a price.
    pub fn price_line(&self, tokens: Tokens, model: &str) -> Option<u64> {
        let pricing = Pricing::find(self.rates, model, "").or_else(|| Pricing::find(None, &self.model, ""));
        pricing.map(|pricing| pricing.cost(&tokens.into()))
    }
}
