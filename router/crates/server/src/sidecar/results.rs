//! Results in each model API's own shape, and within its limits. What it cannot carry is named, not dropped.

use std::sync::Arc;

use serde_json::{Value, json};
use toolsift_core::catalog::Tool;
use toolsift_protocol::wire::Payload;
use toolsift_util::text;

use super::{
    definitions::listed,
    format::Format,
    images::{self, Image, Images},
    model_call::Label,
};

/// Of one result. OpenAI takes 10,485,760 characters, and no model reads that many.
const TEXT_BYTES: usize = 10_000_000;
/// About what a block takes beside its text.
const BLOCK_BYTES: usize = 32;

pub enum Outcome {
    Result(Payload),
    /// What a `tool_search_call` found.
    Loaded(Vec<Arc<Tool>>),
    /// The deferred tools that a search found, for Anthropic.
    Referred(Vec<Arc<Tool>>),
}

enum Part {
    Text(String),
    Image(Image),
}

/// Writes the results of one reply, which share its limits.
struct Writer {
    format: Format,
    images: Images,
    bytes_left: usize,
    /// Gemini's images, each with the name of the tool that gave it.
    attachments: Vec<(String, Image)>,
}

impl Format {
    /// What to append to the conversation for these calls.
    pub fn results(self, outcomes: Vec<(Label, Outcome)>) -> Vec<Payload> {
        let mut writer = Writer {
            format: self,
            images: Images::new(self),
            bytes_left: self.most_result_bytes(),
            attachments: Vec::new(),
        };
        let results = outcomes.into_iter().map(|(Label { id, name }, outcome)| match outcome {
            Outcome::Result(result) if self == Self::Mcp => result,
            Outcome::Result(result) => Payload::of(writer.result(id, &name, &result)),
            Outcome::Loaded(tools) => {
                let tools: Vec<_> = tools.iter().map(|tool| self.deferred_tool(listed(tool))).collect();
                Payload::of(json!({"type": "tool_search_output", "call_id": id, "execution": "client", "status": "completed", "tools": tools}))
            }
            // No text may stand beside references.
            Outcome::Referred(tools) => {
                let content: Vec<_> = tools.iter().map(|tool| json!({"type": "tool_reference", "tool_name": tool.name})).collect();
                Payload::of(json!({"type": "tool_result", "tool_use_id": id, "content": content, "is_error": false}))
            }
        });
        let results: Vec<_> = results.collect();
        // These two want all of a turn's results in one message.
        let field = match self {
            Self::Anthropic if !results.is_empty() => "content",
            Self::Gemini if !results.is_empty() => "parts",
            _ => return results,
        };
        let mut message = Payload::of(json!({"role": "user"}));
        message.set(field, &results);
        [message].into_iter().chain(writer.attachments_message()).collect()
    }
}

impl Writer {
    fn result(&mut self, id: Value, name: &str, result: &Payload) -> Value {
        let (mut parts, failed) = (self.parts(result), result.is_error());
        if failed && matches!(self.format, Format::Openai | Format::OpenaiResponses) {
            // These APIs have no flag for it.
            match parts.first_mut() {
                Some(Part::Text(text)) => text.insert_str(0, "Error: "),
                _ => parts.insert(0, Part::Text("Error:".into())),
            }
        }
        if self.format == Format::Gemini {
            parts = parts.into_iter().map(|part| self.attach(name, part)).collect();
        }
        let has_images = parts.iter().any(|part| matches!(part, Part::Image(_)));
        let texts =
            parts.iter().filter_map(|part| if let Part::Text(text) = part { Some(&**text) } else { None });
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
                // The text stays a string: in an object, Gemini would take a "$ref" for one of the parts.
                let mut response =
                    json!({"name": name, "response": {if failed { "error" } else { "output" }: text()}});
                if id.is_string() {
                    response["id"] = id;
                }
                json!({"functionResponse": response})
            }
        }
    }

    /// Moves an image to the attachments, and gives the text that stands in its place.
    fn attach(&mut self, tool: &str, part: Part) -> Part {
        let Part::Image(image) = part else { return part };
        self.attachments.push((tool.to_owned(), image));
        Part::Text(format!("[Image {} is in the next message.]", self.attachments.len()))
    }

    /// The message that follows the results with their images. Gemini 2.5 refuses an image inside a function
    /// response, and Gemini 3 refuses one beside it.
    fn attachments_message(&self) -> Option<Payload> {
        let mut parts = Vec::new();
        for (number, (tool, image)) in (1..).zip(&self.attachments) {
            parts.push(json!({"text": images::caption(number, tool)}));
            parts.push(json!({"inlineData": {"mimeType": image.media_type, "data": image.data}}));
        }
        (!parts.is_empty()).then(|| Payload::of(json!({"role": "user", "parts": parts})))
    }

    /// For Anthropic, or else the Responses API.
    fn block(&self, part: &Part) -> Value {
        match (part, self.format) {
            (Part::Text(text), Format::Anthropic) => json!({"type": "text", "text": text}),
            (Part::Text(text), _) => json!({"type": "input_text", "text": text}),
            (Part::Image(Image { media_type, data }), Format::Anthropic) => {
                json!({"type": "image", "source": {"type": "base64", "media_type": media_type, "data": data}})
            }
            (Part::Image(Image { media_type, data }), _) => {
                json!({"type": "input_image", "image_url": format!("data:{media_type};base64,{data}")})
            }
        }
    }

    fn parts(&mut self, result: &Payload) -> Vec<Part> {
        let blocks = result.blocks();
        let mut parts: Vec<_> = blocks.iter().map(|block| self.part(block, result.is_error())).collect();
        parts.extend(result.structure_beyond(&blocks).map(|text| Part::Text(text.into())));
        self.cut_text(&mut parts);
        if parts.is_empty() { vec![Part::Text("(no output)".into())] } else { parts }
    }

    fn part(&mut self, block: &Value, failed: bool) -> Part {
        let block = if block["type"] == "resource" { &block["resource"] } else { block };
        let kind = block["mimeType"].as_str().unwrap_or("unknown type");
        let data = match (block["text"].as_str(), block["data"].as_str().or(block["blob"].as_str())) {
            (Some(text), _) => return Part::Text(text.to_owned()),
            (None, None) => return Part::Text(text::printable_json(block)),
            (None, Some(data)) => data,
        };
        let admitted = match self.format {
            Format::Anthropic if failed => Err("this API takes only text in an error"),
            _ => self.images.admit(kind, data, self.bytes_left),
        };
        match admitted {
            Ok(image) => {
                self.bytes_left = self.bytes_left.saturating_sub(image.data.len());
                Part::Image(image)
            }
            Err(why) => Part::Text(format!("[{kind}, {} bytes: {why}]", data.len() * 3 / 4)),
        }
    }

    fn cut_text(&mut self, parts: &mut Vec<Part>) {
        // However full the reply is, a short result is worth more than a note that it was cut.
        let room = self.bytes_left.clamp(1_000, TEXT_BYTES);
        let (mut left, mut cut) = (room, 0);
        parts.retain_mut(|part| {
            let Part::Text(text) = part else { return true };
            let mut spend =
                |byte: u8| left.checked_sub(bytes_in_json(byte)).map(|rest| left = rest).is_some();
            let end = text.floor_char_boundary(text.bytes().take_while(|byte| spend(*byte)).count());
            (left, cut) = (left.saturating_sub(BLOCK_BYTES), cut + text.len() - end);
            text.truncate(end);
            // Anthropic refuses an empty text block.
            !text.trim().is_empty()
        });
        self.bytes_left = self.bytes_left.saturating_sub(room - left);
        parts.extend((cut > 0).then(|| {
            Part::Text(format!("[{cut} more bytes are past this API's limit. With maxResultBytes in toolsift's config, they could be read in pages.]"))
        }));
    }
}

fn bytes_in_json(byte: u8) -> usize {
    match byte {
        b'"' | b'\\' | b'\n' | b'\r' | b'\t' => 2,
        0..0x20 => 6,
        _ => 1,
    }
}
