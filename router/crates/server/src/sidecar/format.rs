//! The model APIs that the sidecar supports, with their limits and their rules for tool names.

use serde::Deserialize;

/// The prefix for a tool name that does not start with a letter, as Gemini requires. toolsift's tool names
/// contain no dot, so no real name starts with this prefix.
const GEMINI_PREFIX: &str = "tool.";
/// The most deferred tools that Anthropic takes in one request.
pub const MAX_DEFERRED_TOOLS: usize = 10_000;

/// The model API whose format a sidecar request uses.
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
    /// Returns the most tools that this API takes in one request.
    pub fn max_tools(self) -> usize {
        match self {
            Self::Openai => 128,
            Self::Gemini => 512,
            Self::Mcp | Self::OpenaiResponses | Self::Anthropic => usize::MAX,
        }
    }

    /// Returns the most bytes of tool results to send: the API's limit on a request, less a margin for the
    /// rest of the conversation.
    pub fn max_result_bytes(self) -> usize {
        match self {
            Self::Mcp => usize::MAX,
            Self::Openai | Self::OpenaiResponses => 45_000_000,
            Self::Anthropic => 28_000_000,
            Self::Gemini => 18_000_000,
        }
    }

    /// Returns the name under which this API's model sees a tool.
    pub fn name(self, name: &str) -> String {
        let is_legal = self != Self::Gemini || name.starts_with(|c: char| c.is_ascii_alphabetic());
        format!("{}{name}", if is_legal { "" } else { GEMINI_PREFIX })
    }
}

/// Returns toolsift's name for a tool, given the name that the model saw. This reverses [`Format::name`].
pub fn real_name(name: &str) -> &str {
    let real = name.strip_prefix(GEMINI_PREFIX);
    real.filter(|real| !real.starts_with(|c: char| c.is_ascii_alphabetic())).unwrap_or(name)
}
