//! Messages pass between a client and a server without losing or changing anything.

use super::in_every_pairing;
use crate::support::*;

/// Runs `check` with a client that supports sampling, against an upstream on each transport.
fn on_every_transport(check: impl Fn(&mut Client)) {
    for transport in [None, Some("streamable"), Some("sse")] {
        let world = World::new().with_upstream(runner(json!({})), json!({}));
        let remote = transport.map(|kind| world.remote("a", runner(json!({"http": kind}))));
        if let Some((_, url)) = &remote {
            world.configure(json!({"a": {"url": url}}), json!({}));
        }
        check(&mut world.start(&[], LEGACY).handshake(json!({"sampling": {}})));
    }
}

#[test]
fn results_and_arguments_arrive_byte_for_byte() {
    let results = [
        r#""content":[{"type":"image","data":"AA==","mimeType":"image/png","annotations":{"priority":0.123456789012}},{"type":"audio","data":"AA==","mimeType":"audio/wav"},{"type":"resource_link","uri":"a://b","name":"b","new":1}]"#,
        r#""content":[],"structuredContent":{"id":9223372036854775807,"z":1.0,"a":0.1,"big":123456789012345678901234567890,"e":1E400}"#,
        r#""content":[{"type":"hologram","depth":3}],"isError":true,"vendor":{"x":null},"_meta":{"trace":"t"}"#,
        r#""content":[{"type":"text","text":"half an emoji \ud83d"}]"#,
    ];
    in_every_pairing(runner(json!({})), json!({}), |_, client, revision| {
        for fields in results {
            client.perform(json!({"raw": format!("{{{fields}}}")}));
            let added = if revision == MODERN { r#","resultType":"complete""# } else { "" };
            assert_has(&client.last_line, &[&format!(r#""result":{{{fields}{added}}}"#)]);
        }
        let arguments = r#"{"id":9223372036854775807,"z":1,"a":0.1,"big":123456789012345678901234567890}"#;
        assert_has(text(&client.call("a__run", serde_json::from_str(arguments).unwrap())), &[arguments]);
    });
}

#[test]
fn a_server_keeps_its_state_between_calls() {
    in_every_pairing(runner(json!({})), json!({}), |_, client, _| {
        client.perform(json!({"remember": "x"}));
        let result = client.perform(json!({}));
        assert_eq!(report(&result)["memory"], "x");
    });
}

#[test]
fn a_result_has_only_the_fields_of_the_clients_protocol() {
    in_every_pairing(runner(json!({})), json!({}), |_, client, revision| {
        let result = client.perform(json!({}));
        let keys: Vec<_> = result.as_object().unwrap().keys().collect();
        assert_eq!(keys, if revision == MODERN { &["content", "resultType"][..] } else { &["content"] });
    });
}

#[test]
fn progress_and_logs_arrive_in_order() {
    in_every_pairing(runner(json!({})), json!({}), |_, client, revision| {
        if revision == LEGACY {
            client.result("logging/setLevel", json!({"level": "warning"}));
        }
        let meta = json!({"progressToken": "mine", "traceparent": "00-1-2-01", "acme/key": [1], "io.modelcontextprotocol/logLevel": "warning"});
        client.result(
            "tools/call",
            with(
                Client::perform_params(json!({"progress": 200, "log": ["debug", "error"]})),
                json!({"_meta": meta, "future": 1}),
            ),
        );
        let notifications: Vec<_> = client.backlog.iter().map(|frame| frame["params"].clone()).collect();
        let progress =
            (1..=200).map(|progress| json!({"progressToken": "mine", "progress": progress, "extra": 1}));
        assert_eq!(
            notifications,
            progress.chain([json!({"level": "error", "data": "a log line"})]).collect::<Vec<_>>()
        );
    });
}

#[test]
fn unknown_request_fields_and_meta_reach_the_server() {
    in_every_pairing(runner(json!({})), json!({}), |world, client, _| {
        let meta = json!({"progressToken": "mine", "traceparent": "00-1-2-01", "acme/key": [1], "io.modelcontextprotocol/logLevel": "warning"});
        client.result(
            "tools/call",
            with(
                Client::perform_params(json!({"progress": 200, "log": ["debug", "error"]})),
                json!({"_meta": meta, "future": 1}),
            ),
        );
        let sent = &world.received("a", "tools/call")[0]["params"];
        assert_eq!(
            [&sent["_meta"]["traceparent"], &sent["_meta"]["acme/key"], &sent["future"]],
            [&meta["traceparent"], &meta["acme/key"], &json!(1)]
        );
    });
}

#[test]
fn a_result_that_is_not_utf8_still_gets_an_answer() {
    on_every_transport(|client| {
        let mut big5 = |text: &str| {
            client.perform(json!({"raw": format!(r#"{{"content":[{{"type":"text","text":"{text}"}}]}}"#)}))
        };
        // The first text is 成功 in Big5, whose last byte is a backslash and breaks the JSON. The second is 成
        // alone.
        assert_has(error_text(&big5("\u{e0a6}\u{e0a8}\u{e0a5}\u{e05c}")), &["not UTF-8"]);
        assert_eq!(text(&big5("\u{e0a6}\u{e0a8}")), "\u{fffd}\u{fffd}");
    });
}

#[test]
fn a_lone_surrogate_in_a_servers_request_is_replaced() {
    on_every_transport(|client| {
        let question = json!({"method": "sampling/createMessage", "params": {"systemPrompt": "cut \u{e05c}ud83d", "messages": []}});
        let (asked, result) =
            client.call_and_answer(Client::perform_params(json!({"ask": question, "bytes": 10})), json!({}));
        assert_eq!(
            [&asked["params"]["systemPrompt"], &result["content"][0]["text"]],
            ["cut \u{fffd}", "0123456789"]
        );
    });
}
