//! Reading a conversation, in any vendor's shape.
//!
//! Tool results are data, not requests, and steer nothing. Only toolsift's own replies to searches are read.

use serde_json::Value;

use super::{
    format::real_name,
    model_call::{ARGUMENT_FIELDS, CALL_FIELDS, is_call},
};
use crate::{
    base::limits,
    meta::shortlist,
    search::Conversation,
    tool::meta_names::SEARCH,
    wire::{self, Object},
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
pub struct History<'a> {
    pub conversation: Conversation,
    /// Oldest first.
    pub searches: Vec<PastSearch>,
    /// The id of each search that has had no result yet, with its position.
    unanswered: Vec<(&'a Value, usize)>,
}

pub fn read(messages: &[Value]) -> History<'_> {
    let mut history = History::default();
    for message in messages {
        let content = if message["parts"].is_null() { &message["content"] } else { &message["parts"] };
        let parts = || wire::items(content).chain(Some(content).filter(|content| !content.is_array()));
        let spoken = parts().filter(|part| part["thought"] != true);
        let said = || spoken.clone().filter_map(text_of).collect::<Vec<_>>().join("\n");
        match message["role"].as_str() {
            Some("user") => history.add_turn(&said()),
            // Gemini takes a message without a role for the user's.
            None if !message["parts"].is_null() => history.add_turn(&said()),
            Some("assistant" | "model") => history.set_last_words(&said()),
            _ => {}
        }
        // What a result holds is never a call, however it looks.
        if message["role"] == "tool" && message["parts"].is_null() && !message["tool_call_id"].is_null() {
            history.add_result(message);
            continue;
        }
        let bare_item = Some(message).filter(|item| item["role"].is_null());
        for item in wire::items(&message["tool_calls"]).chain(parts()).chain(bare_item) {
            if !history.add_call(item) {
                history.add_result(item);
            }
        }
    }
    history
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

impl<'a> History<'a> {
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

    /// False if `item` is no call.
    fn add_call(&mut self, item: &'a Value) -> bool {
        let call = nested(item, &CALL_FIELDS).unwrap_or(item);
        let Some(name) = call["name"].as_str().filter(|_| is_call(item["type"].as_str())) else {
            return false;
        };
        let id = first_of([&item["call_id"], &item["id"], &call["id"]]);
        // Some models use one id again and again.
        self.unanswered.retain(|(earlier, _)| id.is_null() || *earlier != id);
        self.conversation.used.push(real_name(name).to_owned());
        if name == SEARCH {
            let arguments = first_of(ARGUMENT_FIELDS.map(|field| &call[field]));
            let parsed = arguments.as_str().and_then(|text| wire::tree(text).ok());
            let arguments = wire::object(parsed.unwrap_or_else(|| arguments.clone()));
            if self.unanswered.len() == limits::PAST_SEARCHES {
                self.unanswered.remove(0);
            }
            self.unanswered.push((id, self.searches.len()));
            self.searches.push(PastSearch { arguments, names: Vec::new(), references: Vec::new() });
        }
        true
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
        let Some(place) = self.unanswered.iter().position(|(search, _)| *search == id) else { return };
        let texts = wire::items(content).chain([content]).filter_map(text_of);
        let references = wire::items(content).filter_map(|part| part["tool_name"].as_str());
        let names = texts.flat_map(shortlist::names_in).chain(references.clone());
        let search = &mut self.searches[self.unanswered.remove(place).1];
        search.names = names.take(limits::FOUND_TOOLS).map(str::to_owned).collect();
        search.references = references.map(str::to_owned).collect();
    }
}

fn tail(text: &str, bytes: usize) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(bytes))..]
}
