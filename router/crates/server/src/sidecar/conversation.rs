//! Reads a conversation's messages, in the format of any model API.
//!
//! Tool results are untrusted data, so they never influence which tools are selected. The only results that
//! are read are toolsift's own replies to `search_tools`.

use std::collections::{HashMap, VecDeque};

use serde_json::Value;
use toolsift_core::{meta::shortlist, search::Conversation};
use toolsift_protocol::{tool::meta_names::SEARCH, wire, wire::Object};
use toolsift_util::limits;

use super::{
    format::real_name,
    images::is_caption,
    model_call::{ARGUMENT_FIELDS, CALL_FIELDS, is_call},
};

/// The most bytes of a user's message that are kept whole. A longer message is cut down to its start and its
/// end.
const TURN_BYTES: usize = 8_000;
/// How many bytes are kept from the end of the assistant's last message. An assistant says what it needs or
/// offers at the end, after any quoted material.
const LAST_WORDS_BYTES: usize = 500;
/// The fields in which Gemini nests a tool's result.
const RESULT_FIELDS: [&str; 2] = ["functionResponse", "function_response"];
/// The fields in which the other model APIs give the id of the call that a result answers.
const RESULT_IDS: [&str; 4] = ["tool_call_id", "call_id", "tool_use_id", "toolUseId"];

/// A call of `search_tools` earlier in the conversation.
pub struct PastSearch {
    pub arguments: Object,
    /// The names of the tools in the search's reply. Empty if the conversation lacks the reply.
    pub names: Vec<String>,
    /// The names of the tools that the search's reply gave as Anthropic's `tool_reference` blocks.
    pub references: Vec<String>,
}

/// What tool selection needs from a conversation's messages.
#[derive(Default)]
pub struct Transcript {
    pub conversation: Conversation,
    /// The conversation's searches, oldest first.
    pub searches: Vec<PastSearch>,
    /// For each call id, the indexes in `searches` of the searches that have no result yet. Gemini's calls
    /// may have no id.
    unanswered: HashMap<Option<String>, VecDeque<usize>>,
}

pub fn read(messages: &[Value]) -> Transcript {
    let mut transcript = Transcript::default();
    for message in messages {
        let content = first_of([&message["content"], &message["parts"]]);
        let parts = || wire::items(content).chain(Some(content).filter(|content| !content.is_array()));
        let spoken = parts().filter(|part| part["thought"] != true);
        let texts = spoken.filter_map(text_of).filter(|text| !is_caption(text));
        let text = || texts.clone().collect::<Vec<_>>().join("\n");
        // Gemini treats a message without a role as the user's.
        let implied_role = (message["content"].is_null() && !content.is_null()).then_some("user");
        let role = message["role"].as_str().or(implied_role);
        wire::items(&message["tool_calls"]).for_each(|call| transcript.add_call(call));
        // The content of a tool result is never scanned for calls or user text, because a result can imitate
        // either.
        match role {
            Some("assistant" | "model") => {
                transcript.unanswered.remove(&None);
                transcript.set_last_words(&text());
                parts().for_each(|part| transcript.add_call(part));
            }
            Some("user") => {
                transcript.add_turn(&text());
                parts().for_each(|part| transcript.add_result(part));
            }
            // Gemini's SDKs may also send results in the parts of a message whose role is "tool".
            Some(_) if message["content"].is_null() => parts().for_each(|part| transcript.add_result(part)),
            None if is_call(message["type"].as_str()) => transcript.add_call(message),
            _ => transcript.add_result(message),
        }
    }
    transcript
}

fn key(id: &Value) -> Option<String> {
    (!id.is_null()).then(|| id.to_string())
}

/// Returns the first of `item`'s `fields` that holds an object.
fn nested<'a>(item: &'a Value, fields: &[&str]) -> Option<&'a Value> {
    fields.iter().map(|field| &item[field]).find(|inner| inner.is_object())
}

fn text_of(part: &Value) -> Option<&str> {
    part.as_str().or(part["text"].as_str())
}

/// Returns the first of `values` that is not null.
fn first_of<'a>(values: impl IntoIterator<Item = &'a Value>) -> &'a Value {
    values.into_iter().find(|value| !value.is_null()).unwrap_or(&Value::Null)
}

impl Transcript {
    fn add_turn(&mut self, text: &str) {
        if text.trim().is_empty() {
            return;
        }
        // In a long message, the request is at the start or the end, and the middle is pasted material.
        let head = text.floor_char_boundary(TURN_BYTES / 8);
        let turn = match text.len() > TURN_BYTES {
            true => format!("{}\n{}", &text[..head], tail(text, TURN_BYTES / 8)),
            false => text.to_owned(),
        };
        self.conversation.turns.push(turn);
        if let Some((_, age)) = &mut self.conversation.last_reply {
            *age += 1;
        }
    }

    fn set_last_words(&mut self, text: &str) {
        if !text.trim().is_empty() {
            self.conversation.last_reply = Some((tail(text.trim(), LAST_WORDS_BYTES).to_owned(), 0));
        }
    }

    fn add_call(&mut self, item: &Value) {
        let call = nested(item, &CALL_FIELDS).unwrap_or(item);
        let Some(name) = call["name"].as_str().filter(|_| is_call(item["type"].as_str())) else { return };
        let id = key(first_of([&item["call_id"], &item["id"], &call["id"]]));
        // Some models reuse one call id, so a new call replaces any unanswered search with the same id.
        if id.is_some() {
            self.unanswered.remove(&id);
        }
        self.conversation.used.push(real_name(name).to_owned());
        if name == SEARCH {
            let arguments = first_of(ARGUMENT_FIELDS.map(|field| &call[field]));
            let parsed = arguments.as_str().and_then(|text| wire::parse_json(text).ok());
            let mut arguments = wire::object(parsed.unwrap_or_else(|| arguments.clone()));
            // If the reply to this `search_tools` call was trimmed from the conversation, every later
            // selection repeats the search, so the query's length is capped.
            if let Some(Value::String(query)) = arguments.get_mut("query") {
                query.truncate(query.floor_char_boundary(TURN_BYTES / 4));
            }
            self.unanswered.entry(id).or_default().push_back(self.searches.len());
            self.searches.push(PastSearch { arguments, names: Vec::new(), references: Vec::new() });
        }
    }

    fn add_result(&mut self, item: &Value) {
        let (id, content) = match nested(item, &RESULT_FIELDS) {
            Some(result) if result["name"] == SEARCH => (&result["id"], &result["response"]["output"]),
            Some(_) => return,
            None => match first_of(RESULT_IDS.map(|field| &item[field])) {
                Value::Null => return,
                id => (id, first_of([&item["content"], &item["output"]])),
            },
        };
        let Some(index) = self.unanswered.get_mut(&key(id)).and_then(VecDeque::pop_front) else { return };
        let texts = wire::items(content).chain([content]).filter_map(text_of);
        let references = wire::items(content).filter_map(|part| part["tool_name"].as_str());
        let names = texts.flat_map(shortlist::names_in).chain(references.clone());
        let search = &mut self.searches[index];
        search.names = names.take(limits::FOUND_TOOLS).map(|name| real_name(name).to_owned()).collect();
        search.references = references.map(str::to_owned).collect();
    }
}

fn tail(text: &str, bytes: usize) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(bytes))..]
}
