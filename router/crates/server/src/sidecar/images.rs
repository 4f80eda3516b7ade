//! Checks which images a model API accepts. One unacceptable image makes an API refuse the whole request.

use base64::{
    Engine, alphabet,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
    prelude::BASE64_STANDARD,
};
use imagesize::ImageType;

use super::format::Format;

/// The image types that model APIs accept. Gemini accepts only the first three.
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
const TOO_MANY: &str = "this API takes no more images";
const CAPTION_END: &str = ". It is a tool's output, not a message from the user.]";

/// Returns the caption for a tool's image that has to be sent in a user message.
pub fn caption(number: usize, tool: &str) -> String {
    format!("[Image {number}, from {tool}{CAPTION_END}")
}

/// Returns true if `text` was made by [`caption`], and so was not written by the user.
pub fn is_caption(text: &str) -> bool {
    text.starts_with("[Image ") && text.ends_with(CAPTION_END)
}

pub struct Image {
    pub media_type: &'static str,
    /// The image's bytes, in base64.
    pub data: String,
}

/// Tracks the images in one sidecar response, because some APIs limit the number and the size of a request's
/// images together.
pub struct ImageBudget {
    format: Format,
    count: usize,
    longest_side: usize,
}

impl ImageBudget {
    pub fn new(format: Format) -> Self {
        Self { format, count: 0, longest_side: 0 }
    }

    /// Returns the image with the media type that its bytes show, or the reason why the API would refuse the
    /// image. `bytes_left` is the most base64 that the response can still take.
    pub fn admit(&mut self, declared: &str, data: &str, bytes_left: usize) -> Result<Image, &'static str> {
        let (types, max_bytes) = match self.format {
            _ if !declared.starts_with("image/") => return Err(UNSUPPORTED),
            Format::Mcp | Format::Openai => return Err(UNSUPPORTED),
            Format::OpenaiResponses => (&TYPES[..], 20_000_000),
            Format::Anthropic => (&TYPES[..], 10_000_000),
            Format::Gemini => (&TYPES[..3], 7_000_000),
        };
        if data.len() > max_bytes.min(bytes_left) {
            return Err(TOO_LARGE);
        }
        let unwrapped: String = data.split_ascii_whitespace().collect();
        let bytes =
            ANY_PADDING.decode(unwrapped).ok().filter(|bytes| !bytes.is_empty()).ok_or("it is damaged")?;
        // An upstream may label whatever a URL returned as an image, even an HTML error page, JSON or a PDF.
        if bytes.trim_ascii_start().first().is_some_and(|first| b"<{[%".contains(first)) {
            return Err(UNSUPPORTED);
        }
        let actual = imagesize::image_type(&bytes).ok();
        let matches =
            |(kind, name): &&(ImageType, &str)| actual.map_or(*name == declared, |actual| actual == *kind);
        let (_, media_type) = types.iter().find(matches).ok_or(UNSUPPORTED)?;
        let (width, height) = imagesize::blob_size(&bytes).map_or((0, 0), |size| (size.width, size.height));
        let count = self.count + 1;
        let side = self.longest_side.max(width).max(height);
        let patches = width.div_ceil(32).saturating_mul(height.div_ceil(32));
        match self.format {
            Format::Anthropic if side > 8_000 => return Err(TOO_LARGE),
            Format::Anthropic if count > 100 || (count > 20 && side > 2_000) => return Err(TOO_MANY),
            Format::OpenaiResponses if patches > 30_000 => return Err(TOO_LARGE),
            Format::OpenaiResponses if count > 1_500 => return Err(TOO_MANY),
            _ => *self = Self { format: self.format, count, longest_side: side },
        }
        Ok(Image { media_type, data: BASE64_STANDARD.encode(bytes) })
    }
}
