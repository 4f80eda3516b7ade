//! Images and oversized text in results, which each vendor's API accepts only within its own limits.

use base64::{Engine, prelude::BASE64_STANDARD};

use super::{tool_call, tool_names};
use crate::support::*;

/// Returns a PNG header that is padded to a length of `bytes`, in base64.
fn png(width: u32, height: u32, bytes: usize) -> String {
    let mut file =
        [&b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"[..], &width.to_be_bytes(), &height.to_be_bytes()].concat();
    file.resize(bytes, 0);
    BASE64_STANDARD.encode(file)
}

#[test]
fn geminis_images_follow_the_results_in_a_message_that_does_not_affect_the_selection() {
    let tools =
        [tool("run", ""), tool("otters", "Counts the otters"), tool("crop", "Crops an image from the user")];
    let world = World::new().with_upstream(json!({"tools": tools}), json!({}));
    let (_proxy, url) = world.serve_http(&[]);
    let pictures = [png(9, 9, 40), png(8, 8, 40)];
    let calls = pictures.each_ref().map(|data| {
        let result = json!({"content": [{"type": "image", "mimeType": "image/png", "data": data}]});
        tool_call("gemini", "a__run", json!({"do": reply_step(result)})).0
    });
    let reply = post(&url, "/v1/call", None, &json!({"format": "gemini", "calls": calls})).1;
    let [responses, images] = &reply["results"].as_array().unwrap()[..] else { panic!("{reply}") };
    let response = |number| {
        let output = format!("[Image {number} is in the next message.]");
        json!({"functionResponse": {"name": "a__run", "response": {"output": output}}})
    };
    assert_eq!(*responses, json!({"role": "user", "parts": [response(1), response(2)]}));
    assert_eq!(images["role"], "user");
    assert_has(images["parts"][2]["text"].as_str().unwrap(), &["Image 2", "a__run"]);
    assert_eq!([1, 3].map(|part| images["parts"][part]["inlineData"]["data"].clone()), pictures);

    let messages =
        json!([{"parts": [{"text": "otters"}]}, {"role": "model", "parts": calls}, responses, images]);
    let selection =
        post(&url, "/v1/select", None, &json!({"format": "gemini", "messages": messages, "limit": 2})).1;
    assert_eq!(tool_names(&selection), ["a__run", "a__otters"]);
}

#[test]
fn content_that_a_vendor_would_refuse_is_replaced_by_a_note() {
    let world = World::new().with_upstream(runner(json!({})), json!({}));
    let (_proxy, url) = world.serve_http(&[]);
    let relay = |format, content: Value, failed: bool| {
        let call = tool_call(
            format,
            "a__run",
            json!({"do": reply_step(json!({"content": content, "isError": failed}))}),
        )
        .0;
        post(&url, "/v1/call", None, &json!({"format": format, "calls": [call]})).1["results"][0].to_string()
    };
    let image = |kind: &str, data: &str| json!({"type": "image", "mimeType": kind, "data": data});
    let (small, gif) = (png(9, 9, 40), BASE64_STANDARD.encode(b"GIF89a\x01\0\x01\0\0\0\0"));
    let (wrapped, heavy) =
        (format!("{}\n{}", &small[..8], small[8..].trim_end_matches('=')), png(9, 9, 7_600_000));
    for (format, block, failed, expected) in [
        (
            "anthropic",
            image("image/png", &small),
            true,
            "[image/png, 42 bytes: this API takes only text in an error]",
        ),
        ("anthropic", image("image/png", &heavy), false, "too large"),
        ("anthropic", image("image/png", &png(10, 8_001, 40)), false, "too large"),
        (
            "anthropic",
            image("image/jpeg", &wrapped),
            false,
            &format!(r#""media_type":"image/png","data":"{small}""#),
        ),
        ("anthropic", image("image/png", "not base64!"), false, "damaged"),
        (
            "anthropic",
            image("image/png", &BASE64_STANDARD.encode("<html>Not found</html>")),
            false,
            "cannot show",
        ),
        (
            "gemini",
            image("image/png", &BASE64_STANDARD.encode([&b"BM"[..], &[0; 40]].concat())),
            false,
            "cannot show",
        ),
        ("anthropic", image("image/svg+xml", "PHN2Zy8+"), false, "cannot show"),
        ("anthropic", image("image/gif", &gif), false, &gif),
        ("gemini", image("image/gif", &gif), false, "cannot show"),
        ("gemini", image("image/png", &small), true, r#""error":"[Image 1 is in the next message.]""#),
        ("openai-responses", image("image/png", &png(6_000, 6_000, 40)), false, "too large"),
        ("openai-responses", image("image/png", &small), true, r#""text":"Error:"},{"type":"input_image""#),
    ] {
        assert_has(&relay(format, json!([block]), failed), &[expected]);
    }
    // In a request with more than twenty images, Anthropic accepts only images of up to 2,000 pixels a side.
    for (side, count) in [(2_000, 30), (2_001, 20)] {
        let images = vec![image("image/png", &png(side, 9, 40)); 30];
        assert_eq!(relay("anthropic", json!(images), false).matches("base64").count(), count);
    }
    let reply = relay("openai", json!([{"type": "text", "text": "a".repeat(10_500_000)}]), false);
    assert!(reply.len() < 10_485_760 && reply.contains("[500000 more bytes are past"));
    let reply = relay("gemini", json!([{"type": "text", "text": "\u{1}".repeat(2_000_000)}]), false);
    assert!(reply.len() < 10_485_760 && reply.contains("more bytes are past"));
}

#[test]
fn an_image_that_is_repeated_as_structured_content_is_not_sent_as_text() {
    let data = png(9, 9, 30_000);
    let blocks = json!([{"type": "image", "mimeType": "image/png", "data": data}]);
    let result = json!({"content": blocks, "structuredContent": {"content": blocks, "camera": "north gate"}});
    for settings in [json!({}), json!({"maxResultBytes": 2000})] {
        let world = World::new().with_upstream(runner(json!({})), settings);
        let (_proxy, url) = world.serve_http(&[]);
        for (format, copies) in [("openai", 0), ("openai-responses", 1), ("anthropic", 1), ("gemini", 1)] {
            let call = tool_call(format, "a__run", json!({"do": reply_step(result.clone())})).0;
            let reply =
                post(&url, "/v1/call", None, &json!({"format": format, "calls": [call]})).1.to_string();
            assert!(reply.matches(&data[..40]).count() == copies && reply.contains("north gate"), "{format}");
        }
    }
}
