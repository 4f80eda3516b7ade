//! Converts tool results to the format of each model API, within the API's limits. Content that an API cannot
//! carry is replaced by a note, never dropped silently.

use std::sync::Arc;

use serde_json::{Value, json};
use toolsift_core::catalog::Tool;
use toolsift_protocol::wire::Payload;
use toolsift_util::text;

use super::{
    format::Format,
    images::{self, Image, ImageBudget},
    model_call::CallLabel,
};

/// The most bytes of text in one result. OpenAI takes 10,485,760 characters, and no model reads that many.
const TEXT_BYTES: usize = 10_000_000;
/// The approximate bytes of JSON that a content block takes in addition to its text.
const BLOCK_BYTES: usize = 32;

/// What one of a model's calls produced.
pub enum CallOutcome {
    Result(Payload),
    /// The tools that a `tool_search_call` of the Responses API found, as whole definitions.
    Loaded(Vec<Value>),
    /// The deferred tools that a search found. They are returned as Anthropic's `tool_reference` blocks.
    Referred(Vec<Arc<Tool>>),
}

impl CallOutcome {
    pub fn error(message: String) -> Self {
        Self::Result(Payload::error(message))
    }
}

/// One piece of a result, in a form that every model API can carry.
enum Content {
    Text(String),
    Image(Image),
}

/// Converts the results in one sidecar response. The results share the model API's limits on bytes and
/// images.
struct ResultWriter {
    format: Format,
    images: ImageBudget,
    bytes_left: usize,
    /// The images for Gemini, which go in a separate message, each with the name of the tool that returned
    /// the image.
    attachments: Vec<(String, Image)>,
}

impl Format {
    /// Returns the messages or items that the agent appends to its conversation as the results of these
    /// calls.
    pub fn results(self, outcomes: Vec<(CallLabel, CallOutcome)>) -> Vec<Payload> {
        let mut writer = ResultWriter {
            format: self,
            images: ImageBudget::new(self),
            bytes_left: self.max_result_bytes(),
            attachments: Vec::new(),
        };
        let results = outcomes.into_iter().map(|(CallLabel { id, name }, outcome)| match outcome {
            CallOutcome::Result(result) if self == Self::Mcp => result,
            CallOutcome::Result(result) => Payload::from_value(writer.result(id, &name, &result)),
            CallOutcome::Loaded(tools) => {
                Payload::from_value(json!({"type": "tool_search_output", "call_id": id, "execution": "client", "status": "completed", "tools": tools}))
            }
            // Anthropic allows no text block in a result that has tool references.
            CallOutcome::Referred(tools) => {
                let content: Vec<_> = tools.iter().map(|tool| json!({"type": "tool_reference", "tool_name": tool.name})).collect();
                Payload::from_value(json!({"type": "tool_result", "tool_use_id": id, "content": content, "is_error": false}))
            }
        });
        let results: Vec<_> = results.collect();
        // Anthropic and Gemini require all of a turn's results in one message.
        let field = match self {
            Self::Anthropic if !results.is_empty() => "content",
            Self::Gemini if !results.is_empty() => "parts",
            _ => return results,
        };
        let mut message = Payload::from_value(json!({"role": "user"}));
        message.set(field, &results);
        [message].into_iter().chain(writer.attachments_message()).collect()
    }
}

impl ResultWriter {
    fn result(&mut self, id: Value, name: &str, result: &Payload) -> Value {
        let mut parts = self.parts(result);
        let failed = result.is_error();
        if failed && matches!(self.format, Format::Openai | Format::OpenaiResponses) {
            // OpenAI's APIs have no error flag on a result, so the text has to say that the call failed.
            match parts.first_mut() {
                Some(Content::Text(text)) => text.insert_str(0, "Error: "),
                _ => parts.insert(0, Content::Text("Error:".into())),
            }
        }
        if self.format == Format::Gemini {
            parts = parts.into_iter().map(|part| self.attach(name, part)).collect();
        }
        let has_images = parts.iter().any(|part| matches!(part, Content::Image(_)));
        let texts =
            parts.iter().filter_map(|part| if let Content::Text(text) = part { Some(&**text) } else { None });
        let text = || texts.clone().collect::<Vec<_>>().join("\n");
        let blocks = || parts.iter().map(|part| self.block(part)).collect::<Value>();
        match self.format {
            Format::Mcp | Format::Openai => json!({"role": "tool", "tool_call_id": id, "content": text()}),
            Format::OpenaiResponses => {
                let output = if has_images { blocks() } else { text().into() };
                json!({"type": "function_call_output", "call_id": id, "output": output})
            }
            Format::Anthropic => {
                json!({"type": "tool_result", "tool_use_id": id, "content": blocks(), "is_error": failed})
            }
            Format::Gemini => {
                // The output is sent as a string even if it is JSON, because Gemini would read a "$ref" in an
                // object as a reference to one of the message's parts.
                let mut response =
                    json!({"name": name, "response": {if failed { "error" } else { "output" }: text()}});
                if id.is_string() {
                    response["id"] = id;
                }
                json!({"functionResponse": response})
            }
        }
    }

    /// Moves an image to the attachments, and returns a text part that points to the image. Returns a text
    /// part unchanged.
    fn attach(&mut self, tool: &str, part: Content) -> Content {
        let Content::Image(image) = part else { return part };
        self.attachments.push((tool.to_owned(), image));
        Content::Text(format!("[Image {} is in the next message.]", self.attachments.len()))
    }

    /// Returns the message that carries the results' images for Gemini, if there are any. The images need a
    /// separate message, because Gemini 2.5 refuses an image inside a function response, and Gemini 3 refuses
    /// an image beside a function response.
    fn attachments_message(&self) -> Option<Payload> {
        let mut parts = Vec::new();
        for (number, (tool, image)) in (1..).zip(&self.attachments) {
            parts.push(json!({"text": images::caption(number, tool)}));
            parts.push(json!({"inlineData": {"mimeType": image.media_type, "data": image.data}}));
        }
        (!parts.is_empty()).then(|| Payload::from_value(json!({"role": "user", "parts": parts})))
    }

    /// Converts a part to a content block for Anthropic or, with any other format, for the Responses API.
    fn block(&self, part: &Content) -> Value {
        match (part, self.format) {
            (Content::Text(text), Format::Anthropic) => json!({"type": "text", "text": text}),
            (Content::Text(text), _) => json!({"type": "input_text", "text": text}),
            (Content::Image(Image { media_type, data }), Format::Anthropic) => {
                json!({"type": "image", "source": {"type": "base64", "media_type": media_type, "data": data}})
            }
            (Content::Image(Image { media_type, data }), _) => {
                json!({"type": "input_image", "image_url": format!("data:{media_type};base64,{data}")})
            }
        }
    }

    /// Splits a result into text and images that fit the API's limits. Always returns at least one part.
    fn parts(&mut self, result: &Payload) -> Vec<Content> {
        let blocks = result.blocks();
        let mut parts: Vec<_> = blocks.iter().map(|block| self.part(block, result)).collect();
        parts.extend(result.structured_unless_repeated(&blocks).map(|text| Content::Text(text.into())));
        self.cut_text(&mut parts);
        if parts.is_empty() { vec![Content::Text("(no output)".into())] } else { parts }
    }

    /// Converts one content block of `result`. Binary data that the API would refuse becomes a note that says
    /// why.
    fn part(&mut self, block: &Value, result: &Payload) -> Content {
        let block = if block["type"] == "resource" { &block["resource"] } else { block };
        let kind = block["mimeType"].as_str().unwrap_or("unknown type");
        let data = match (block["text"].as_str(), block["data"].as_str().or(block["blob"].as_str())) {
            (Some(text), _) => return Content::Text(text.to_owned()),
            (None, None) => return Content::Text(text::printable_json(block)),
            (None, Some(data)) => data,
        };
        let admitted = match self.format {
            Format::Anthropic if result.is_error() => Err("this API takes only text in an error"),
            _ => self.images.admit(kind, data, self.bytes_left),
        };
        match admitted {
            Ok(image) => {
                self.bytes_left = self.bytes_left.saturating_sub(image.data.len());
                Content::Image(image)
            }
            Err(why) => Content::Text(format!("[{kind}, {} bytes: {why}]", data.len() * 3 / 4)),
        }
    }

    /// Truncates a result's text parts to the bytes that the response has left, and appends a note if any
    /// text was cut.
    fn cut_text(&mut self, parts: &mut Vec<Content>) {
        // Every result may keep 1,000 bytes even if the response is full, because a short result is more
        // useful than a note that the result was cut.
        let budget = self.bytes_left.clamp(1_000, TEXT_BYTES);
        let mut left = budget;
        let mut cut = 0;
        parts.retain_mut(|part| {
            let Content::Text(text) = part else { return true };
            let spend = |byte: &u8| left.checked_sub(bytes_in_json(*byte)).map(|rest| left = rest).is_some();
            let end = text.floor_char_boundary(text.bytes().take_while(spend).count());
            left = left.saturating_sub(BLOCK_BYTES);
            cut += text.len() - end;
            text.truncate(end);
            // A blank part is removed, because Anthropic refuses an empty text block.
            !text.trim().is_empty()
        });
        self.bytes_left = self.bytes_left.saturating_sub(budget - left);
        if cut > 0 {
            let advice = "With maxResultBytes in toolsift's config, they could be read in pages.";
            parts.push(Content::Text(format!("[{cut} more bytes are past this API's limit. {advice}]")));
        }
    }
}

/// Returns how many bytes `byte` takes inside a JSON string, once escaped.
fn bytes_in_json(byte: u8) -> usize {
    match byte {
        b'"' | b'\\' | b'\n' | b'\r' | b'\t' => 2,
        0..0x20 => 6,
        _ => 1,
    }
}
