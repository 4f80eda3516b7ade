//! `eval` and `lint`, and the guard against ranking regressions.

use crate::support::*;

fn example() -> String {
    repository("examples/catalog.json")
}

#[test]
fn ranking_holds_its_level_on_the_example_set() {
    let world = World::with_model();
    let run = |least: &str| world.run(&["eval", &repository("examples"), "--json", "--fail-under", least]);
    let output = run("ndcg@5=0.88");
    assert_eq!(output.code, 0, "{}", output.stderr);
    let set = &output.json()["sets"][0];
    let ndcg = |ranking: &str| set["rankings"][ranking]["ndcg@5"]["value"].as_f64().unwrap();
    assert!(
        ndcg("fused") > ndcg("words") + 0.2 && ndcg("fused") >= ndcg("meaning") - 0.02,
        "{}",
        set["rankings"]
    );
    assert!(
        set["noFit"]["caught"].as_f64() >= Some(0.75)
            && set["noFit"]["wronglyFlagged"].as_f64() <= Some(0.06),
        "{}",
        set["noFit"]
    );
    assert!(set["tokens"]["topK"][4].as_f64().unwrap() < set["tokens"]["allTools"].as_f64().unwrap() / 5.0);
    assert_eq!([run("hit@1=1").code, run("hit@2=1").code], [1, 2]);
}

#[test]
fn cases_read_the_same_however_they_were_saved() {
    let world = World::with_model();
    let measure = |name: &str, content: &[u8]| {
        let report =
            world.run(&["eval", "--json", "--catalog", &example(), &world.write(name, content)]).json();
        json!([
            report["mean"],
            report["sets"][0]["answerable"],
            report["sets"][0]["noFit"],
            report["sets"][0]["unknownLabels"]
        ])
    };
    let jsonl = r#"{"query": "rain, or sun?", "relevant": [{"server": "weather", "tool": "get_forecast"}]}
        {"query": "who wrote it", "relevant": ["git__blame", " log "]}
        {"query": "order a pizza", "relevant": []}"#;
    let expected = measure("cases.jsonl", jsonl.as_bytes());
    assert_eq!([&expected[1], &expected[2]["cases"]], [2, 1]);
    let tabbed = "\u{feff}问题\t工具\r\nrain, or sun?\tget_forecast\r\nwho wrote it\tblame、log\r\norder a pizza\t\r\n";
    for content in [
        "\"rain, or sun?\",weather__get_forecast\nwho wrote it,\"blame, log\"\norder a pizza,".into(),
        "\u{feff}sep=;\r\nMy cases;\r\n\r\nQuestion;Expected tool\r\nrain, or sun?; get_forecast \r\n;\r\nwho wrote it;blame|log\r\norder a pizza;\r\n".into(),
        "tool,query,\rget_forecast,\"rain, or sun?\",\rblame log,who wrote it,\r,order a pizza,\r".into(),
        tabbed.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<u8>>(),
    ] {
        assert_eq!(measure("cases.csv", &content), expected, "{}", String::from_utf8_lossy(&content));
    }
}

#[test]
fn a_bad_case_names_its_line_and_a_bad_label_is_not_scored() {
    let world = World::with_model();
    let run = |name, content: &str, more: &[&str]| {
        world.run(&[&["eval", "--catalog", &example(), &world.write(name, content)], more].concat())
    };
    for (name, content, expected) in [
        (
            "a.jsonl",
            "{\"query\": \"x\", \"relevant\": []}\n\n{\"query\": \"y\"}",
            "a.jsonl:3: missing field `relevant`",
        ),
        ("b.csv", "rain,get_forecast\n\nrain, or sun,get_forecast", "b.csv:3: expected 2 columns"),
        ("c.csv", "rain,get_forecast\n,blame", "c.csv:2: the query is empty"),
    ] {
        let output = run(name, content, &[]);
        assert!(output.code == 2 && output.stderr.contains(expected), "{}", output.stderr);
    }
    let typo = "weather forecast,get_forecast\nwho wrote it,git__blaem";
    let report = run("d.csv", typo, &["--json"]).json();
    assert_has(&report["sets"][0]["unknownLabels"].to_string(), &["d.csv:2", "git__blaem", "git__blame"]);
    assert_eq!(
        [report["sets"][0]["answerable"].as_f64(), report["mean"]["fused"]["hit@1"]["value"].as_f64()],
        [Some(1.0); 2]
    );
    assert_eq!(run("d.csv", typo, &["--fail-under", "mrr=0.1"]).code, 1);
}

#[test]
fn calls_are_made_only_when_asked_and_the_page_keeps_text_as_text() {
    let world = World::with_model().one(
        json!({"tools": [tool("run", "Runs a script"), tool("other", "<script>Bakes bread")]}),
        json!({}),
    );
    let cases = [
        json!({"query": "run a script", "relevant": ["run"], "arguments": {}}),
        json!({"query": "<script>alert(1)</script> bake \"bread\"", "relevant": ["run"], "arguments": {"do": {"error": {"code": 1, "message": "<b>no"}}}}),
    ];
    let cases = world.write("cases.jsonl", cases.map(|case| case.to_string()).join("\n"));
    let set = &world.run(&["eval", "--json", &cases]).json()["sets"][0];
    assert_eq!(
        (&set["confused"], world.received("a", "tools/call").len()),
        (&json!([{"expected": "a__run", "won": "a__other", "times": 1}]), 0)
    );
    assert_has(
        &world.run(&["eval", "--call", "--html", &world.path("page.html"), &cases]).stdout,
        &["Calls: 1 of 2 succeeded"],
    );
    assert!(world.received("a", "tools/call").iter().all(|call| call["params"]["name"] == "run"));
    let page = std::fs::read_to_string(world.path("page.html")).unwrap();
    assert!(page.contains("&lt;script&gt;alert") && !page.contains("<script") && !page.contains("<b>"));
}

#[test]
fn lint_finds_each_kind_of_flaw_and_its_override_is_valid() {
    let wide: Value = (0..100).map(|n| (format!("option_{n}"), json!({"type": "string"}))).collect();
    let tools = json!([
        tool("read_file", "Reads the contents of a file"),
        tool("read_a_file", "Reads the contents of a file"),
        tool("frob", ""),
        tool("essay", &"Sings a long and winding ballad. ".repeat(50)),
        with(
            tool("wide", "Configures a printer"),
            json!({"inputSchema": {"type": "object", "properties": wide}})
        ),
        tool("fine", "Gives tomorrow's weather for a city"),
    ]);
    let mut world = World::with_model().one(json!({"tools": tools}), json!({}));
    let lint = |world: &World| {
        world
            .run(&["lint", "--json"])
            .stdout
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect::<Vec<Value>>()
    };
    let findings = lint(&world);
    let expected = json!([
        ["alike", ["a__read_file", "a__read_a_file"]],
        ["empty-description", ["a__frob"]],
        ["bloated-description", ["a__essay"]],
        ["costly-schema", ["a__wide"]],
        [
            "no-phrasings",
            tools
                .as_array()
                .unwrap()
                .iter()
                .map(|tool| format!("a__{}", tool["name"].as_str().unwrap()))
                .collect::<Value>()
        ],
        ["no-annotations", ["a__read_file", "a__read_a_file"]],
        ["whole-results", []]
    ]);
    assert_eq!(
        findings.iter().map(|finding| json!([finding["kind"], finding["tools"]])).collect::<Value>(),
        expected
    );
    for finding in findings[1..4].iter().chain(&findings[5..]) {
        world = world.one(json!({"tools": tools}), finding["override"].clone());
        assert_eq!(lint(&world).len(), 6);
    }
}
