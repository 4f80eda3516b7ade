//! Which images a model API takes. It refuses a whole request over one that it does not.

use base64::{
    Engine, alphabet,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
    prelude::BASE64_STANDARD,
};
use imagesize::ImageType;

use super::format::Format;

const TYPES: [(ImageType, &str); 4] = [
    (ImageType::Png, "image/png"),
    (ImageType::Jpeg, "image/jpeg"),
    (ImageType::Webp, "image/webp"),
    (ImageType::Gif, "image/gif"),
];
const ANY_PADDING: GeneralPurpose = GeneralPurpose::new(
    &alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);
const UNSUPPORTED: &str = "this API cannot show it";
const TOO_LARGE: &str = "it is too large for this API";
const CAPTION_END: &str = ". It is a tool's output, not a message from the user.]";

/// The text before an image that has to be sent in a user's message.
pub fn caption(number: usize, tool: &str) -> String {
    format!("[Image {number}, from {tool}{CAPTION_END}")
}

pub fn is_caption(text: &str) -> bool {
    text.starts_with("[Image ") && text.ends_with(CAPTION_END)
}

pub struct Image {
    pub media_type: &'static str,
    /// In base64.
    pub data: String,
}

/// The images of one reply.
pub struct Images {
    format: Format,
    count: usize,
    longest_side: usize,
}

impl Images {
    pub fn new(format: Format) -> Self {
        Self { format, count: 0, longest_side: 0 }
    }

    /// The image under its true type, or why the API would refuse it. `room` is in bytes of base64.
    pub fn admit(&mut self, declared: &str, data: &str, room: usize) -> Result<Image, &'static str> {
        let (types, most_bytes) = match self.format {
            Format::Mcp | Format::Openai => return Err(UNSUPPORTED),
            Format::OpenaiResponses => (&TYPES[..], 20_000_000),
            Format::Anthropic => (&TYPES[..], 10_000_000),
            Format::Gemini => (&TYPES[..3], 7_000_000),
        };
        declared.starts_with("image/").then_some(()).ok_or(UNSUPPORTED)?;
        (data.len() <= most_bytes.min(room)).then_some(()).ok_or(TOO_LARGE)?;
        let unwrapped: String = data.split_ascii_whitespace().collect();
        let bytes =
            ANY_PADDING.decode(unwrapped).ok().filter(|bytes| !bytes.is_empty()).ok_or("it is damaged")?;
        // Servers pass on whatever a URL gave them, such as an error page.
        let is_document = bytes.trim_ascii_start().first().is_some_and(|first| b"<{[%".contains(first));
        (!is_document).then_some(()).ok_or(UNSUPPORTED)?;
        let actual = imagesize::image_type(&bytes).ok();
        let is_it =
            |(kind, name): &&(ImageType, &str)| actual.map_or(*name == declared, |actual| actual == *kind);
        let (_, media_type) = types.iter().find(is_it).ok_or(UNSUPPORTED)?;
        let (width, height) = imagesize::blob_size(&bytes).map_or((0, 0), |size| (size.width, size.height));
        let (count, side) = (self.count + 1, self.longest_side.max(width).max(height));
        let patches = width.div_ceil(32).saturating_mul(height.div_ceil(32));
        let (is_small, has_place) = match self.format {
            Format::Anthropic => (side <= 8_000, count <= if side <= 2_000 { 100 } else { 20 }),
            Format::OpenaiResponses => (patches <= 30_000, count <= 1_500),
            _ => (true, true),
        };
        is_small.then_some(()).ok_or(TOO_LARGE)?;
        has_place.then_some(()).ok_or("this API takes no more images")?;
        (self.count, self.longest_side) = (count, side);
        Ok(Image { media_type, data: BASE64_STANDARD.encode(bytes) })
    }
}
