//! The sidecar sends no tool list or schema that a vendor's API would refuse.

use super::{tool_definitions, tool_names};
use crate::support::*;

#[test]
fn a_tool_list_stays_within_each_vendors_limits() {
    let long = "Sorts parcels by their weight. ".repeat(60);
    let tools = (0..600).map(|n| tool(&format!("t{n}"), if n == 599 { &long } else { "Counts sheep" }));
    let profiles = json!({"few": {"pin": ["a__t?"]}, "all": {"pin": ["*"]}});
    let world = World::new().with_upstream(
        json!({"tools": Vec::from_iter(tools)}),
        json!({"profiles": profiles, "scripts": true}),
    );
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
    assert!(
        tool_names(&reply).len() == 128 && reply["omitted"] == 12 && tool_names(&reply).contains(&"a__t9")
    );
    assert!(select("anthropic", "few", "sheep").get("omitted").is_none());
    // If there are more pinned tools than the vendor allows, the pins that best fit the query are kept.
    for (format, max_tools) in [("openai", 128), ("gemini", 512)] {
        let reply = select(format, "all", "parcels");
        assert_eq!(
            (tool_names(&reply).len(), &tool_names(&reply)[max_tools - 2..]),
            (max_tools, &["a__t599", "run_script"][..])
        );
        let (status, refusal) = post(&url, "/v1/tools", None, &json!({"format": format}));
        assert!(status == 400 && refusal.to_string().contains(&format!("limit of {max_tools}")));
    }
    assert_eq!(tool_names(&post(&url, "/v1/tools", None, &json!({})).1).len(), 601);

    let reply = select("openai", "all", "parcels");
    let tool = tool_definitions(&reply)[126];
    let [start, rest] =
        [&tool["description"], &tool["parameters"]["description"]].map(|text| text.as_str().unwrap());
    assert!(start.len() <= 1024 && format!("{start} {rest} ") == long);
}

/// Serves a tool with one parameter for each schema in `declared`. Returns those parameters' schemas as the
/// sidecar sends them to OpenAI, OpenAI's Responses API, Anthropic and Gemini, in that order.
fn schemas_sent_to_vendors(declared: &[Value]) -> Vec<Vec<Value>> {
    let name = |position: usize| format!("p{position}");
    let properties: Value =
        declared.iter().enumerate().map(|(n, schema)| (name(n), schema.clone())).collect();
    let schema = json!({"type": "object", "properties": properties});
    let spec = json!({"tools": [with(tool("run", ""), json!({"inputSchema": schema}))]});
    let world = World::new().with_upstream(spec, json!({}));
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

/// Asserts that every vendor gets the second schema of each pair when a server declares the first.
#[track_caller]
fn assert_rewritten(cases: &[(Value, Value)]) {
    let declared: Vec<_> = cases.iter().map(|(declared, _)| declared.clone()).collect();
    for parameters in schemas_sent_to_vendors(&declared) {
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
fn a_loosened_subschema_never_makes_the_enclosing_schema_stricter() {
    let letters = json!({"pattern": r"\p{L}"});
    let reference = json!({"$ref": "#/properties/p0"});
    let by_name = json!({"allOf": [{"patternProperties": {r"\p{L}": {}}}], "unevaluatedProperties": false});
    assert_rewritten(&[
        (letters.clone(), json!({})),
        (json!({"not": reference}), json!({})),
        (by_name, json!({"allOf": [{"patternProperties": {}}]})),
        (json!({"contains": letters, "maxContains": 1}), json!({"contains": {}})),
    ]);
    for sent in schemas_sent_to_vendors(&[letters, json!({"oneOf": [reference, reference]})]) {
        assert!(sent[1]["oneOf"].is_null() && sent[1]["anyOf"].is_array(), "{}", sent[1]);
    }
    assert_rewritten(&[(json!({"not": {"$ref": "#anchor"}}), json!({}))]);

    let exact = json!({"not": {"const": 1}, "oneOf": [{"minimum": 0}, {"maximum": 9}]});
    assert_rewritten(&[(exact.clone(), exact)]);
}

#[test]
fn a_malformed_keyword_is_left_out_or_repaired() {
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
    let sent = schemas_sent_to_vendors(&[json!({"type": "object", "properties": [], "required": ["id"]})]);
    assert_eq!(sent[3], [json!({"type": "object", "properties": {"id": {}}, "required": ["id"]})]);
}
