//! Which tool ranks first for a query.

use super::{tracker_tools, world_with_servers};
use crate::support::*;

/// Returns a world with Slack's tools, without descriptions and under another server name, and with one tool
/// that the phrasebook does not know.
fn world_with_renamed_slack() -> World {
    let names =
        ["slack_list_channels", "slack_post_message", "slack_add_reaction", "slack_get_users", "a_new_one"];
    world_with_servers(json!({
        "renamed": names.map(|name| tool(name, "")),
        "pager": [tool("send_sms", "Sends a text message to a phone number")],
    }))
}

#[test]
fn chinese_and_english_queries_find_tools_in_either_language() {
    let world = world_with_servers(json!({"a": [
        tool("read_file", "Reads a file"),
        tool("git_log", "Shows the commit history"),
        tool("shop", "Compares the prices of online shops"),
        tool("t3", "查询两个城市之间的火车票"),
    ]}));
    for (query, expected) in [
        ("查看提交历史", "a__git_log"),
        ("打開這個檔案", "a__read_file"),
        ("坐高铁去上海", "a__t3"),
        ("find railway tickets", "a__t3"),
        ("compare prices amazon.com ebay.com", "a__shop"),
    ] {
        assert_eq!(world.top_tool(query), expected, "{query}");
    }
}

#[test]
fn the_phrasebook_applies_to_a_renamed_server_without_outranking_unknown_tools() {
    let world = world_with_renamed_slack();
    assert_eq!(world.top_tool("thumbs up that announcement"), "renamed__slack_add_reaction");
    assert_eq!(world.top_tool("send a message to his phone"), "pager__send_sms");
}

#[test]
fn eval_can_rank_with_or_without_the_phrasebook() {
    let world = world_with_renamed_slack();
    let cases =
        world.write("cases.csv", "query,tool,style\nthumbs up,slack_add_reaction,person\nbake a cake,,none");
    let by_words = |flags: &[&str]| {
        let set = world.run(&[&["eval", "--json", &cases], flags].concat()).json()["sets"][0].clone();
        assert_eq!([&set["styles"]["person"]["namedInReply"], &set["styles"]["none"]["flagged"]], [1.0; 2]);
        set["rankings"]["words"]["hit@5"]["value"].clone()
    };
    assert_eq!([by_words(&[]), by_words(&["--no-phrasebook"])], [1.0, 0.0]);
}

#[test]
fn typos_abbreviations_ids_and_product_names_lead_to_the_right_tool() {
    let world = world_with_servers(json!({
        "github": tracker_tools(),
        "feishu": tracker_tools(),
        "other": [
            tool("t1", "Shows the nodes of a Kubernetes cluster"),
            tool("t2", "Archives a channel"),
            tool("t3", "Archives an issue"),
            tool("t4", "Archives a file"),
        ],
    }));
    for (query, expected) in [
        ("craete isue on GitHub", "github__create_issue"),
        ("open an issue in Lark", "feishu__create_issue"),
        ("k8s", "other__t1"),
        ("archive #incidents", "other__t2"),
        ("archive PAY-2231", "other__t3"),
    ] {
        assert_eq!(world.top_tool(query), expected, "{query}");
    }
}

#[test]
fn a_deprecated_tool_ranks_below_its_successor() {
    let world = world_with_servers(json!({"a": [
        tool("read_file", "Reads a file. DEPRECATED: use load_text instead."),
        tool("load_text", "Gives the contents of a document"),
        tool("write_file", "Writes a file"),
    ]}));
    assert_eq!(
        [world.top_tool("read a file"), world.top_tool("read_file")],
        ["a__load_text", "a__read_file"]
    );
}

#[test]
fn text_that_all_of_a_servers_tools_share_does_not_affect_the_ranking() {
    let ranking = |shared: &str| {
        let tools = ["Reads a file", "Sends mail", "Sets an alarm"]
            .map(|text| tool(&text[..4], &format!("{shared}{text}")));
        world_with_servers(json!({"a": tools, "b": tracker_tools()}))
            .run(&["search", "--json", "create a login"])
            .json()
    };
    assert_eq!(ranking("Create a login first. "), ranking(""));
}

#[test]
fn without_a_model_a_deprecated_tool_that_matches_outranks_a_tool_that_barely_does() {
    let tools = [
        tool("export_pdf", "Deprecated. Exports a notebook as a PDF"),
        tool("share", "Shares a page or a notebook"),
        tool("ping", "Checks the connection"),
    ];
    let world = World::new().with_upstream(json!({"tools": tools}), json!({}));
    assert_eq!(world.run(&["search", "--json", "pdf notebook"]).json()["tools"][0]["name"], "a__export_pdf");
}
