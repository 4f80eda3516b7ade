//! The lists of tools that a language model is offered.

use std::{cell::OnceCell, collections::HashMap, sync::Arc};

use serde_json::Value;
use toolsift_core::{
    catalog::{Catalog, Tool},
    tokens,
};
use toolsift_protocol::{tool::schema, wire::Era};
use toolsift_secrets::Secrets;

use crate::batch::secrets_to_mask;

/// Each tool as the sidecar gives it to the Chat Completions API, with secrets masked, by the tool's name.
pub struct Definitions(HashMap<String, Value>);

/// The tools of one request.
pub struct Offer<'a> {
    pub functions: Vec<&'a Value>,
    tokens: OnceCell<usize>,
}

impl Definitions {
    pub fn new(catalog: &Catalog) -> Self {
        let mut functions = HashMap::new();
        for server in &catalog.servers {
            let secrets = secrets_to_mask(catalog, server);
            for tool in catalog.tools_of(server) {
                let mut listed = Value::from(tool.listed(Era::Legacy));
                mask(&mut listed, &secrets);
                let description = listed["description"].as_str().unwrap_or_default();
                functions.insert(
                    tool.name.clone(),
                    schema::chat_function(&tool.name, description, &listed["inputSchema"]),
                );
            }
        }
        Self(functions)
    }

    pub fn offer(&self, tools: &[Arc<Tool>]) -> Offer<'_> {
        Offer {
            functions: tools.iter().filter_map(|tool| self.0.get(&tool.name)).collect(),
            tokens: OnceCell::new(),
        }
    }
}

impl Offer<'_> {
    pub fn has(&self, name: &str) -> bool {
        self.functions.iter().any(|function| function["function"]["name"] == name)
    }

    /// Counts the tokens of the tools and of `request`, for a model that does not report its own count.
    pub fn count_tokens(&self, request: &str) -> u64 {
        let count =
            || self.functions.iter().map(|function| tokens::count(&function["function"].to_string())).sum();
        (self.tokens.get_or_init(count) + tokens::count(request)) as u64
    }
}

fn mask(value: &mut Value, secrets: &Secrets) {
    match value {
        Value::String(text) => *text = secrets.mask_record(text),
        Value::Array(items) => items.iter_mut().for_each(|item| mask(item, secrets)),
        Value::Object(fields) => fields.values_mut().for_each(|field| mask(field, secrets)),
        _ => {}
    }
}
