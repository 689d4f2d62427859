//! The variables that the providers' own SDKs read.

pub struct Sdk {
    pub base_urls: &'static [&'static str],
    pub key: &'static str,
    /// Where its calls go unless they are sent elsewhere.
    pub provider: &'static str,
}

pub const ALL: [Sdk; 3] = [
    Sdk {
        base_urls: &["OPENAI_BASE_URL", "OPENAI_API_BASE"],
        key: "OPENAI_API_KEY",
        provider: "https://api.openai.com/v1",
    },
    Sdk { base_urls: &["ANTHROPIC_BASE_URL"], key: "ANTHROPIC_API_KEY", provider: "https://api.anthropic.com" },
    Sdk {
        base_urls: &["GOOGLE_GEMINI_BASE_URL"],
        key: "GEMINI_API_KEY",
        provider: "https://generativelanguage.googleapis.com",
    },
];
