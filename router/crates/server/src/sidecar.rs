//! `/v1/select`, `/v1/tools` and `/v1/call`: tools for agents that have no MCP code of their own.

mod call;
mod conversation;
mod definitions;
mod format;
mod images;
mod model_call;
mod offer;
mod results;

pub use call::call;
pub use offer::{select, tools};
use serde::de::DeserializeOwned;

use super::http::HttpError;

fn parse<T: DeserializeOwned>(body: &str) -> Result<T, HttpError> {
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(body))
        .map_err(HttpError::bad_request)
}

fn no_tool_search() -> HttpError {
    HttpError::bad_request(
        "\"defer\" needs the format anthropic or openai-responses; with the others, use \"search\" and /v1/select",
    )
}
