//! Reading a conversation, in any vendor's shape.
//!
//! Tool results are data, not requests, and steer nothing. Only toolsift's own replies to searches are read.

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

const TURN_BYTES: usize = 8_000;
/// An assistant says what it needs or offers at the end, after whatever it quotes.
const LAST_WORDS_BYTES: usize = 500;
const RESULT_FIELDS: [&str; 2] = ["functionResponse", "function_response"];
const RESULT_IDS: [&str; 4] = ["tool_call_id", "call_id", "tool_use_id", "toolUseId"];

/// A call of `search_tools`.
pub struct PastSearch {
    pub arguments: Object,
    /// The tools that its reply named, if that is there.
    pub names: Vec<String>,
    /// Those that it referred to, in Anthropic's way.
    pub references: Vec<String>,
}

#[derive(Default)]
pub struct History {
    pub conversation: Conversation,
    /// Oldest first.
    pub searches: Vec<PastSearch>,
    /// The positions of the searches that have had no result yet, by their ids. Gemini's may have none.
    unanswered: HashMap<Option<String>, VecDeque<usize>>,
}

pub fn read(messages: &[Value]) -> History {
    let mut history = History::default();
    for message in messages {
        let content = first_of([&message["content"], &message["parts"]]);
        let parts = || wire::items(content).chain(Some(content).filter(|content| !content.is_array()));
        let spoken = parts().filter(|part| part["thought"] != true);
        let texts = spoken.filter_map(text_of).filter(|text| !is_caption(text));
        let said = || texts.clone().collect::<Vec<_>>().join("\n");
        // Gemini takes a message without a role for the user's.
        let implied_role = (message["content"].is_null() && !content.is_null()).then_some("user");
        let role = message["role"].as_str().or(implied_role);
        wire::items(&message["tool_calls"]).for_each(|call| history.add_call(call));
        // What is inside a result is not looked at, since it may look like anything.
        match role {
            Some("assistant" | "model") => {
                history.unanswered.remove(&None);
                history.set_last_words(&said());
                parts().for_each(|part| history.add_call(part));
            }
            Some("user") => {
                history.add_turn(&said());
                parts().for_each(|part| history.add_result(part));
            }
            // Gemini's SDKs also give results the role "tool".
            Some(_) if message["content"].is_null() => parts().for_each(|part| history.add_result(part)),
            None if is_call(message["type"].as_str()) => history.add_call(message),
            _ => history.add_result(message),
        }
    }
    history
}

fn key(id: &Value) -> Option<String> {
    (!id.is_null()).then(|| id.to_string())
}

fn nested<'a>(item: &'a Value, fields: &[&str]) -> Option<&'a Value> {
    fields.iter().map(|field| &item[field]).find(|inner| inner.is_object())
}

fn text_of(part: &Value) -> Option<&str> {
    part.as_str().or(part["text"].as_str())
}

fn first_of<'a>(values: impl IntoIterator<Item = &'a Value>) -> &'a Value {
    values.into_iter().find(|value| !value.is_null()).unwrap_or(&Value::Null)
}

impl History {
    fn add_turn(&mut self, said: &str) {
        if said.trim().is_empty() {
            return;
        }
        // In a long message the request is at one end, around whatever was pasted.
        let head = said.floor_char_boundary(TURN_BYTES / 8);
        let turn = match said.len() > TURN_BYTES {
            true => format!("{}\n{}", &said[..head], tail(said, TURN_BYTES / 8)),
            false => said.to_owned(),
        };
        self.conversation.turns.push(turn);
        self.conversation.last_words.iter_mut().for_each(|(_, age)| *age += 1);
    }

    fn set_last_words(&mut self, said: &str) {
        if !said.trim().is_empty() {
            self.conversation.last_words = Some((tail(said.trim(), LAST_WORDS_BYTES).to_owned(), 0));
        }
    }

    fn add_call(&mut self, item: &Value) {
        let call = nested(item, &CALL_FIELDS).unwrap_or(item);
        let Some(name) = call["name"].as_str().filter(|_| is_call(item["type"].as_str())) else { return };
        let id = key(first_of([&item["call_id"], &item["id"], &call["id"]]));
        // Some models use one id again and again.
        if id.is_some() {
            self.unanswered.remove(&id);
        }
        self.conversation.used.push(real_name(name).to_owned());
        if name == SEARCH {
            let arguments = first_of(ARGUMENT_FIELDS.map(|field| &call[field]));
            let parsed = arguments.as_str().and_then(|text| wire::tree(text).ok());
            let mut arguments = wire::object(parsed.unwrap_or_else(|| arguments.clone()));
            // It may be run again on every turn.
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
        let Some(place) = self.unanswered.get_mut(&key(id)).and_then(VecDeque::pop_front) else { return };
        let texts = wire::items(content).chain([content]).filter_map(text_of);
        let references = wire::items(content).filter_map(|part| part["tool_name"].as_str());
        let names = texts.flat_map(shortlist::names_in).chain(references.clone());
        let search = &mut self.searches[place];
        search.names = names.take(limits::FOUND_TOOLS).map(|name| real_name(name).to_owned()).collect();
        search.references = references.map(str::to_owned).collect();
    }
}

fn tail(text: &str, bytes: usize) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(bytes))..]
}
