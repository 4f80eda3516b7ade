//! The sidecar: the HTTP routes `/v1/select`, `/v1/tools` and `/v1/call`, which give tools to agents that
//! have no MCP client. Requests and responses use the format of the agent's model API.

mod call;
mod conversation;
mod definitions;
mod format;
mod images;
mod model_call;
mod own_tools;
mod results;
mod tool_lists;

pub use call::call;
pub use own_tools::OwnToolCache;
use serde::de::DeserializeOwned;
pub use tool_lists::{select, tools};

use super::http::HttpError;

/// Parses a request's body. An error names the path of the field that is wrong. A field that may be large must stay
/// unparsed JSON in `T`, because no limit is checked here.
fn parse<T: DeserializeOwned>(body: &str) -> Result<T, HttpError> {
    let body = toolsift_protocol::wire::without_lone_surrogates(body);
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(&body))
        .map_err(HttpError::bad_request)
}

/// Returns the error for a request that sets `defer` with a model API that has no tool search of its own.
fn no_tool_search() -> HttpError {
    HttpError::bad_request(
        "\"defer\" needs the format anthropic or openai-responses; with the others, use \"search\" and /v1/select",
    )
}
