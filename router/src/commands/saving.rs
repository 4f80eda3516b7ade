//! The sentences that tell the user how many prompt tokens toolsift saves, which depends on the host.

use std::path::Path;

use toolsift_core::status::TokenCost;
use toolsift_hosts::{Host, ToolLoading};

/// Describes the tokens that toolsift saves in `host`, given how that host loads tools into its prompts.
pub fn in_host(host: Host, loading: ToolLoading, tokens: &TokenCost) -> String {
    let own = tokens.with;
    match loading {
        ToolLoading::Definitions => tokens.to_string(),
        ToolLoading::Unknown => format!("{tokens} That holds if {host} sends its model every tool."),
        ToolLoading::Names => format!(
            "{host} already defers tools and lists just their names, so toolsift shortens its requests only if \
             you have over a hundred or so. toolsift's tools take at least {own} tokens."
        ),
        ToolLoading::OnDemand => format!(
            "{host} already defers tools, so toolsift does not shorten its requests: it adds at least {own} tokens \
             to every one."
        ),
    }
}

/// Describes the tokens that toolsift saves in the host that uses `config`, or in general if no host is known.
pub fn under_config(config: Option<&Path>, tokens: &TokenCost) -> String {
    match config.and_then(toolsift_install::host_using) {
        Some((host, loading)) => in_host(host, loading, tokens),
        None if tokens.saved == 0 => tokens.to_string(),
        None => format!("{tokens} A host that defers tools by itself saves less, or nothing."),
    }
}
