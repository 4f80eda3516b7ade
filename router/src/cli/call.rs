use std::{process::ExitCode, sync::Arc};

use anyhow::{Context, Result};
use clap::Args;
use serde_json::Value;

use super::{
    output::{say_json, success},
    usage,
};
use crate::{
    client::Caller,
    meta,
    router::{Call, Router, Via},
    wire::{Object, Payload},
};

#[derive(Args)]
pub struct CallCommand {
    /// The tool, as server__tool or by a name that only one tool has
    name: String,
    /// Its arguments as a JSON object; - reads them from stdin
    #[arg(value_name = "JSON")]
    arguments: Option<String>,
}

impl CallCommand {
    pub async fn run(self, router: &Arc<Router>) -> Result<ExitCode> {
        let text = match self.arguments {
            Some(dash) if dash == "-" => std::io::read_to_string(std::io::stdin())?,
            other => other.unwrap_or_else(|| "{}".into()),
        };
        let arguments: Value = serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .context("the arguments must be a JSON object, such as '{\"path\": \"notes.txt\"}'")
            .map_err(usage)?;
        let caller = Caller::local();
        let result = if meta::NAMES.contains(&self.name.as_str()) {
            meta::run(router, &caller, &self.name, arguments, Object::new()).await
        } else {
            meta::to_reply(
                router
                    .call(&caller, Call { name: self.name, arguments, rest: Object::new(), via: Via::Name })
                    .await,
                Via::Name,
            )
        };
        let result = result.unwrap_or_else(|error| Payload::error(error.to_string()));
        say_json(&result)?;
        Ok(success(!result.is_error()))
    }
}
