//! `toolsift call`, which calls one tool and prints the result.

use std::{process::ExitCode, sync::Arc};

use anyhow::{Context, Result};
use clap::Args;
use toolsift_core::{
    call::{Call, Via},
    dispatch,
    router::Router,
};
use toolsift_protocol::wire::Json;

use super::{
    output::{exit_code, say_json},
    usage_error,
};

#[derive(Args)]
pub struct CallCommand {
    /// The tool, as server__tool or by a name that only one tool has
    name: String,
    /// The tool's arguments as a JSON object; - reads them from stdin
    #[arg(value_name = "JSON")]
    arguments: Option<String>,
    /// Run at most once for this key; a repeat gets the first result
    #[arg(long, value_name = "KEY")]
    idempotency_key: Option<String>,
}

impl CallCommand {
    pub async fn run(self, router: &Arc<Router>) -> Result<ExitCode> {
        let text = match self.arguments {
            Some(dash) if dash == "-" => std::io::read_to_string(std::io::stdin())?,
            other => other.unwrap_or_else(|| "{}".into()),
        };
        let arguments = Json::parse(text.trim_start_matches('\u{feff}'))
            .context("the arguments must be a JSON object, such as '{\"path\": \"notes.txt\"}'")
            .map_err(usage_error)?;
        let call = Call { key: self.idempotency_key, ..Call::new(self.name, arguments, Via::Name) };
        let result = dispatch::call_for_result(router, &router.local, call).await;
        say_json(&result)?;
        Ok(exit_code(!result.is_error()))
    }
}
