//! How `eval` reads a file of test cases.

use crate::{search::example_catalog, support::*};

/// Writes `content` to the file `name`, and runs `eval` on that file against the example catalog.
fn eval_file(world: &World, name: &str, content: &str, flags: &[&str]) -> CommandOutput {
    world.run(&[&["eval", "--catalog", &example_catalog(), &world.write(name, content)], flags].concat())
}

#[test]
fn json_lines_and_every_csv_dialect_get_the_same_scores() {
    let world = World::with_model();
    let measure = |name: &str, content: &[u8]| {
        let report = world
            .run(&["eval", "--json", "--catalog", &example_catalog(), &world.write(name, content)])
            .json();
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
fn a_malformed_case_is_reported_with_its_line() {
    let world = World::with_model();
    for (name, content, expected) in [
        (
            "a.jsonl",
            "{\"query\": \"x\", \"relevant\": []}\n\n{\"query\": \"y\"}",
            "a.jsonl:3: missing field `relevant`",
        ),
        ("b.csv", "rain,get_forecast\n\nrain, or sun,get_forecast", "b.csv:3: expected 2 columns"),
        ("c.csv", "rain,get_forecast\n,blame", "c.csv:2: the query is empty"),
    ] {
        let output = eval_file(&world, name, content, &[]);
        assert!(output.code == 2 && output.stderr.contains(expected), "{}", output.stderr);
    }
}

#[test]
fn a_case_that_expects_an_unknown_tool_is_reported_and_not_scored() {
    let world = World::with_model();
    let typo = "weather forecast,get_forecast\nwho wrote it,git__blaem";
    let report = eval_file(&world, "d.csv", typo, &["--json"]).json();
    assert_has(&report["sets"][0]["unknownLabels"].to_string(), &["d.csv:2", "git__blaem", "git__blame"]);
    assert_eq!(
        [report["sets"][0]["answerable"].as_f64(), report["mean"]["fused"]["hit@1"]["value"].as_f64()],
        [Some(1.0); 2]
    );
    assert_eq!(eval_file(&world, "d.csv", typo, &["--fail-under", "mrr=0.1"]).code, 1);
}

#[test]
fn a_further_right_tool_may_stand_in_a_further_column_but_a_prediction_is_no_label() {
    let world = super::zoo();
    for (header, labels) in
        [("", 2), ("query,tool\n", 2), ("query,tool 1,tool 2\n", 2), ("query,tool,predicted tool\n", 1)]
    {
        world.write("cases.csv", format!("{header}count the otters,a__count_wolves,a__count_otters\n"));
        let report = world.run(&["eval", "cases.csv", "--json"]).json();
        assert_eq!(report["sets"][0]["cases"][0]["labels"].as_array().unwrap().len(), labels, "{header}");
    }
}
