//! The model APIs, and what each takes.

use serde::Deserialize;

/// Gemini's names start with a letter. toolsift's have no dot, so this is never part of one.
const GEMINI_PREFIX: &str = "tool.";
pub const DEFERRED_TOOLS: usize = 10_000;

#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Format {
    #[default]
    Mcp,
    Openai,
    OpenaiResponses,
    Anthropic,
    Gemini,
}

impl Format {
    /// In one request.
    pub fn most_tools(self) -> usize {
        match self {
            Self::Openai => 128,
            Self::Gemini => 512,
            Self::Mcp | Self::OpenaiResponses | Self::Anthropic => usize::MAX,
        }
    }

    /// Of one request, less some room for the rest of the conversation.
    pub fn most_result_bytes(self) -> usize {
        match self {
            Self::Mcp => usize::MAX,
            Self::Openai | Self::OpenaiResponses => 45_000_000,
            Self::Anthropic => 28_000_000,
            Self::Gemini => 18_000_000,
        }
    }

    /// The name that the model is given.
    pub fn name(self, name: &str) -> String {
        let is_legal = self != Self::Gemini || name.starts_with(|c: char| c.is_ascii_alphabetic());
        format!("{}{name}", if is_legal { "" } else { GEMINI_PREFIX })
    }
}

/// Undoes [`Format::name`].
pub fn real_name(name: &str) -> &str {
    let real = name.strip_prefix(GEMINI_PREFIX);
    real.filter(|real| !real.starts_with(|c: char| c.is_ascii_alphabetic())).unwrap_or(name)
}
