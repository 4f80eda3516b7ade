//! The vendors' own tool search, and that the sidecar sends nothing which they refuse.

use base64::{Engine, prelude::BASE64_STANDARD};

use crate::{
    agents::{calling, declared, names},
    support::*,
    top_k::zoo,
};

#[test]
fn openais_tool_search_is_answered_with_tools() {
    let world = zoo(json!({"pin": ["b__mail"], "deny": ["b__fire"]}));
    let (_proxy, url) = world.serve_http(&[]);
    let tools =
        &post(&url, "/v1/tools", None, &json!({"format": "openai-responses", "defer": true})).1["tools"];
    assert_eq!(
        [&tools[0]["type"], &tools[0]["execution"], &tools[1]["name"]],
        ["tool_search", "client", "b__mail"]
    );
    assert!(tools[0]["parameters"]["properties"]["query"].is_object() && tools[2].is_null());

    let search = |execution, arguments| {
        let call = json!({"type": "tool_search_call", "id": "i", "call_id": "c", "execution": execution, "status": "completed", "arguments": arguments});
        post(&url, "/v1/call", None, &json!({"format": "openai-responses", "calls": [call]})).1["results"]
            .clone()
    };
    let output = |tools| json!([{"type": "tool_search_output", "call_id": "c", "execution": "client", "status": "completed", "tools": tools}]);
    let otters = json!({"type": "function", "name": "a__otters", "description": "Counts the otters", "parameters": {"type": "object", "properties": {}}, "strict": false, "defer_loading": true});
    assert_eq!(search("client", json!({"query": "otters"})), output(json!([otters])));
    assert_eq!(search("client", json!({"query": "otters", "server": "zoo"})), output(json!([otters])));
    assert_eq!(search("client", json!({"goal": "otters"})), output(json!([otters])));
    assert_eq!(search("client", json!({"query": "dismisses"})), output(json!([])));
    assert_eq!(search("server", json!({"query": "otters"})), json!([]));
}

#[test]
fn anthropics_tool_search_is_answered_with_references() {
    let world = zoo(json!({"pin": ["b__mail"], "profiles": {"office": {"servers": ["b"]}}}));
    let (_proxy, url) = world.serve_http(&[]);
    let ask = |route, request| {
        post(&url, route, None, &with(json!({"format": "anthropic", "defer": true}), request)).1
    };
    let all = ask("/v1/tools", json!({}));
    assert_eq!(
        names(&all),
        ["search_tools", "b__mail", "a__penguins", "a__otters", "a__camels", "a__lemurs", "b__fire"]
    );
    assert!(
        declared(&all).iter().enumerate().all(|(place, tool)| (tool["defer_loading"] == true) == (place > 1))
    );

    let search = |query| {
        let (call, message) = calling("anthropic", "search_tools", json!({"query": query}));
        [message, ask("/v1/call", json!({"calls": [call]}))["results"][0].clone()]
    };
    let messages = search("otters");
    assert_eq!(
        messages[1]["content"][0]["content"],
        json!([{"type": "tool_reference", "tool_name": "a__otters"}])
    );
    assert_has(
        search("xylophone")[1]["content"][0]["content"][0]["text"].as_str().unwrap(),
        &["Nothing fits"],
    );
    assert_eq!(ask("/v1/tools", json!({"messages": messages})), all);

    // A reference to a tool that has gone would fail every later request.
    let narrowed = ask("/v1/tools", json!({"messages": messages, "profile": "office"}));
    assert_eq!(names(&narrowed), ["search_tools", "b__mail", "b__fire", "a__otters"]);
    assert_eq!(narrowed["tools"][3]["description"], "No longer available.");
    assert_has(&ask("/v1/tools", json!({"format": "gemini"})).to_string(), &["needs the format anthropic"]);
}

#[test]
fn gemini_gets_legal_names_and_needs_no_ids() {
    let world = World::new();
    let schema = json!({"type": "object", "properties": {"to": {"$ref": "#/$defs/Stop"}}, "$defs": {"Stop": {"type": "string"}}});
    let spec = json!({"tools": [with(tool("trains", "Finds trains"), json!({"inputSchema": schema}))]});
    world.configure(json!({"12306": world.upstream("a", spec)}), json!({}));
    let (_proxy, url) = world.serve_http(&[]);
    let ask = |route, request| post(&url, route, None, &with(json!({"format": "gemini"}), request));
    let name = "tool.12306__trains";
    let parameters = json!({"type": "object", "properties": {"to": {"type": "string"}}});
    assert_eq!(
        ask("/v1/select", json!({"query": "trains"})).1["tools"],
        json!([{"functionDeclarations": [{"name": name, "description": "Finds trains", "parametersJsonSchema": parameters}]}])
    );
    assert_eq!(ask("/v1/select", json!({"query": "xylophone"})).1["tools"], json!([]));

    let answer = |name, arguments| {
        let reply =
            ask("/v1/call", json!({"calls": [calling("gemini", name, arguments).0], "search": true})).1;
        reply["results"][0]["parts"][0]["functionResponse"]["response"]["output"].to_string()
    };
    assert_has(&answer("search_tools", json!({"query": "trains"})), &[&format!("- {name}")]);
    assert_has(&answer("call_tool", json!({"name": name})), &["trains"]);

    let parts = json!([
        {"text": "Let me look.", "function_call": null},
        {"functionCall": {"name": name, "args": {"to": "西安"}}, "thoughtSignature": "AAAA"},
        {"function_call": {"id": "7", "name": "nope", "args": {}}},
    ]);
    let results = &ask("/v1/call", json!({"calls": parts})).1["results"];
    let [found, failed] = [0, 1].map(|place| &results[0]["parts"][place]["functionResponse"]);
    assert!(results[0]["role"] == "user" && results[0]["parts"][2].is_null() && results[1].is_null());
    assert!(found["name"] == name && found.get("id").is_none() && failed["id"] == "7");
    assert_has(found["response"]["output"].as_str().unwrap(), &["西安"]);
    assert_has(failed["response"]["error"].as_str().unwrap(), &["There is no tool"]);
    let whole_message = json!({"role": "model", "parts": parts});
    assert_eq!(ask("/v1/call", json!({"calls": [whole_message]})).0, 400);
    let messages = json!([{"parts": [{"text": "xylophone"}]}, whole_message]);
    assert_eq!(names(&ask("/v1/select", json!({"messages": messages})).1), [name]);
}

#[test]
fn a_list_stays_within_the_vendors_limits() {
    let long = "Sorts parcels by their weight. ".repeat(60);
    let tools = (0..600).map(|n| tool(&format!("t{n}"), if n == 599 { &long } else { "Counts sheep" }));
    let profiles = json!({"few": {"pin": ["a__t?"]}, "all": {"pin": ["*"]}});
    let world = World::new()
        .one(json!({"tools": Vec::from_iter(tools)}), json!({"profiles": profiles, "scripts": true}));
    let (_proxy, url) = world.serve_http(&[]);
    let select = |format, profile, query| {
        post(
            &url,
            "/v1/select",
            None,
            &json!({"format": format, "profile": profile, "query": query, "limit": 128, "search": true}),
        )
        .1
    };
    let reply = select("openai", "few", "sheep");
    assert!(names(&reply).len() == 128 && reply["omitted"] == 12 && names(&reply).contains(&"a__t9"));
    assert!(select("anthropic", "few", "sheep").get("omitted").is_none());
    // If the pins alone are too many, those that fit the request stay.
    for (format, most) in [("openai", 128), ("gemini", 512)] {
        let reply = select(format, "all", "parcels");
        assert_eq!((names(&reply).len(), &names(&reply)[most - 2..]), (most, &["a__t599", "run_script"][..]));
        let (status, refusal) = post(&url, "/v1/tools", None, &json!({"format": format}));
        assert!(status == 400 && refusal.to_string().contains(&format!("limit of {most}")));
    }
    assert_eq!(names(&post(&url, "/v1/tools", None, &json!({})).1).len(), 601);

    let reply = select("openai", "all", "parcels");
    let tool = declared(&reply)[126];
    let [start, rest] =
        [&tool["description"], &tool["parameters"]["description"]].map(|text| text.as_str().unwrap());
    assert!(start.len() <= 1024 && format!("{start} {rest} ") == long);
}

/// The schema that each vendor's format gives a parameter that the server declares as `declared`.
fn as_vendors_get(declared: &[Value]) -> Vec<Vec<Value>> {
    let name = |position: usize| format!("p{position}");
    let properties: Value =
        declared.iter().enumerate().map(|(n, schema)| (name(n), schema.clone())).collect();
    let schema = json!({"type": "object", "properties": properties});
    let spec = json!({"tools": [with(tool("run", ""), json!({"inputSchema": schema}))]});
    let world = World::new().one(spec, json!({}));
    let (_proxy, url) = world.serve_http(&[]);
    let list = |format| post(&url, "/v1/tools", None, &json!({"format": format})).1["tools"][0].take();
    assert_eq!(list("mcp")["inputSchema"], schema);
    let schemas = [
        list("openai")["function"]["parameters"].take(),
        list("openai-responses")["parameters"].take(),
        list("anthropic")["input_schema"].take(),
        list("gemini")["functionDeclarations"][0]["parametersJsonSchema"].take(),
    ];
    let parameters =
        |schema: &Value| (0..declared.len()).map(|n| schema["properties"][name(n)].clone()).collect();
    schemas.iter().map(parameters).collect()
}

#[track_caller]
fn assert_rewritten(cases: &[(Value, Value)]) {
    let declared: Vec<_> = cases.iter().map(|(declared, _)| declared.clone()).collect();
    for parameters in as_vendors_get(&declared) {
        for (sent, (declared, expected)) in parameters.iter().zip(cases) {
            assert_eq!(sent, expected, "{declared}");
        }
    }
}

#[test]
fn only_patterns_that_every_vendor_compiles_are_sent() {
    #[rustfmt::skip]
    let refused = [
        r"^(?!\.)(?!.*\.\.)[\w.]+@\w+$", r"(?=a)", r"(?<=a)b", r"(?<!a)b", r"^\p{L}+$", r"[\P{Cc}]", r"(a)\1", r"(?<year>\d+)", r"\u{1F600}",
        r"a\z", r"\cA", r"[^\0]", r"[^]", r"[\w-.]", r"[z-a]", r"[[:alpha:]]", r"a(?i)b", r"a++", r"(?>a)", r"^*", r"(a", r"*.txt", r"a{2,1}",
        r"^(a{1000}){1000}$", r"((a{2,11}|b)c){100,}",
    ];
    #[rustfmt::skip]
    let portable = [
        r"^[A-Za-z0-9_.-]{1,64}$", r"^(?:\d{4}-\d\d|now)?$", r"^[^/\\]+?\.json$", r"\(?=", r"[(?!]", r"\\p", r"^--[\x20-\x7e]{2,}\b", "^[一-龥]+$",
        r"(a{10}){100}b{1000}(c){1000}", r"a{1000}[(]\){2}",
    ];
    let string = |pattern| json!({"type": "string", "pattern": pattern});
    let dropped = refused.map(|pattern| (string(pattern), json!({"type": "string"})));
    let kept = portable.map(|pattern| (string(pattern), string(pattern)));
    assert_rewritten(&[&dropped[..], &kept].concat());
}

#[test]
fn leaving_a_pattern_out_never_forbids_an_argument() {
    let letters = json!({"pattern": r"\p{L}"});
    let not_keywords = json!({"properties": {"pattern": {"default": letters}}});
    assert_rewritten(&[
        (json!({"items": {"anyOf": [letters]}}), json!({"items": {"anyOf": [{}]}})),
        (json!({"propertyNames": letters}), json!({"propertyNames": {}})),
        (
            json!({"patternProperties": {r"\p{L}": {}, "^x": {}}, "additionalProperties": false}),
            json!({"patternProperties": {"^x": {}}}),
        ),
        (json!({"not": {"anyOf": [letters]}}), json!({})),
        (json!({"if": letters, "then": {"maxLength": 1}}), json!({})),
        (json!({"oneOf": [letters, {"const": "1"}]}), json!({"anyOf": [{}, {"const": "1"}]})),
        (not_keywords.clone(), not_keywords),
    ]);
}

#[test]
fn a_loosened_subschema_forbids_no_argument_from_afar() {
    let letters = json!({"pattern": r"\p{L}"});
    let reference = json!({"$ref": "#/properties/p0"});
    let by_name = json!({"allOf": [{"patternProperties": {r"\p{L}": {}}}], "unevaluatedProperties": false});
    assert_rewritten(&[
        (letters.clone(), json!({})),
        (json!({"not": reference}), json!({})),
        (by_name, json!({"allOf": [{"patternProperties": {}}]})),
        (json!({"contains": letters, "maxContains": 1}), json!({"contains": {}})),
    ]);
    for sent in as_vendors_get(&[letters, json!({"oneOf": [reference, reference]})]) {
        assert!(sent[1]["oneOf"].is_null() && sent[1]["anyOf"].is_array(), "{}", sent[1]);
    }
    assert_rewritten(&[(json!({"not": {"$ref": "#anchor"}}), json!({}))]);

    let exact = json!({"not": {"const": 1}, "oneOf": [{"minimum": 0}, {"maximum": 9}]});
    assert_rewritten(&[(exact.clone(), exact)]);
}

#[test]
fn a_keyword_of_the_wrong_form_is_left_out_or_repaired() {
    assert_rewritten(&[
        (json!({"type": "object", "properties": [], "additionalProperties": []}), json!({"type": "object"})),
        (json!({"type": "array", "items": []}), json!({"type": "array", "items": {}})),
        (json!({"items": {"properties": null, "required": {}}}), json!({"items": {}})),
        (
            json!({"properties": {"a": []}, "required": ["a", "a", 1]}),
            json!({"properties": {"a": {}}, "required": ["a"]}),
        ),
        (json!({"anyOf": [], "oneOf": {}, "enum": [], "$defs": [], "patternProperties": []}), json!({})),
        (json!({"minLength": "1", "maxItems": -1, "multipleOf": 0, "maxLength": 9}), json!({"maxLength": 9})),
        (json!({"pattern": 5, "format": null, "uniqueItems": "yes", "$id": "#/properties/a"}), json!({})),
        (json!({"type": ["string", "string"], "dependentRequired": {"a": "b"}}), json!({"type": ["string"]})),
    ]);
}

#[test]
fn gemini_gets_no_required_name_that_is_undeclared() {
    let sent = as_vendors_get(&[json!({"type": "object", "properties": [], "required": ["id"]})]);
    assert_eq!(sent[3], [json!({"type": "object", "properties": {"id": {}}, "required": ["id"]})]);
}

#[test]
fn geminis_images_follow_the_results_in_a_message_that_steers_no_selection() {
    let tools =
        [tool("run", ""), tool("otters", "Counts the otters"), tool("crop", "Crops an image from the user")];
    let world = World::new().one(json!({"tools": tools}), json!({}));
    let (_proxy, url) = world.serve_http(&[]);
    let pictures = [png(9, 9, 40), png(8, 8, 40)];
    let calls = pictures.each_ref().map(|data| {
        let result = json!({"content": [{"type": "image", "mimeType": "image/png", "data": data}]});
        calling("gemini", "a__run", json!({"do": answering(result)})).0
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
    assert_eq!(names(&selection), ["a__run", "a__otters"]);
}

/// The start of a PNG, padded to `bytes`, in base64.
fn png(width: u32, height: u32, bytes: usize) -> String {
    let mut file =
        [&b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"[..], &width.to_be_bytes(), &height.to_be_bytes()].concat();
    file.resize(bytes, 0);
    BASE64_STANDARD.encode(file)
}

#[test]
fn what_a_vendor_would_refuse_in_a_result_is_named_instead() {
    let world = World::new().one(runner(json!({})), json!({}));
    let (_proxy, url) = world.serve_http(&[]);
    let relay = |format, content: Value, failed: bool| {
        let call = calling(
            format,
            "a__run",
            json!({"do": answering(json!({"content": content, "isError": failed}))}),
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
    // Past twenty images, Anthropic takes only small ones.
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
        let world = World::new().one(runner(json!({})), settings);
        let (_proxy, url) = world.serve_http(&[]);
        for (format, copies) in [("openai", 0), ("openai-responses", 1), ("anthropic", 1), ("gemini", 1)] {
            let call = calling(format, "a__run", json!({"do": answering(result.clone())})).0;
            let reply =
                post(&url, "/v1/call", None, &json!({"format": format, "calls": [call]})).1.to_string();
            assert!(reply.matches(&data[..40]).count() == copies && reply.contains("north gate"), "{format}");
        }
    }
}
