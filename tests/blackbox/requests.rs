//! Requests as people write them, and what a reply says about them.

use crate::support::*;

/// A world with the English model and these servers, each a list of tools.
fn world_of(servers: Value) -> World {
    let world = World::with_model();
    let entry =
        |(name, tools): (&String, &Value)| (name.clone(), world.upstream(name, json!({"tools": tools})));
    world.configure(servers.as_object().unwrap().iter().map(entry).collect(), json!({}));
    world
}

fn tracker() -> Value {
    json!([tool("create_issue", "Creates an issue"), tool("list_commits", "Lists the commits of a branch")])
}

#[test]
fn chinese_and_addresses_need_no_second_model() {
    let world = world_of(json!({"a": [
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
        // Asking for a model is logged, whether or not it is on disk.
        let output = Output::of(world.command(&["search", "--json", query]).env("TOOLSIFT_LOG", "debug"));
        assert_eq!(output.json()["tools"][0]["name"], expected, "{query}");
        assert!(
            output.stderr.contains("all-MiniLM") && !output.stderr.contains("multilingual"),
            "{}",
            output.stderr
        );
    }
}

#[test]
fn a_book_follows_its_tools_and_does_not_crowd_out_strangers() {
    let names =
        ["slack_list_channels", "slack_post_message", "slack_add_reaction", "slack_get_users", "a_new_one"];
    let world = world_of(json!({
        "renamed": names.map(|name| tool(name, "")),
        "pager": [tool("send_sms", "Sends a text message to a phone number")],
    }));
    assert_eq!(world.first("thumbs up that announcement"), "renamed__slack_add_reaction");
    assert_eq!(world.first("send a message to his phone"), "pager__send_sms");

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
fn typos_short_forms_ids_and_product_names_lead_to_the_tool() {
    let world = world_of(json!({
        "github": tracker(),
        "feishu": tracker(),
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
        assert_eq!(world.first(query), expected, "{query}");
    }
}

#[test]
fn a_deprecated_tool_loses_to_its_successor() {
    let world = world_of(json!({"a": [
        tool("read_file", "Reads a file. DEPRECATED: use load_text instead."),
        tool("load_text", "Gives the contents of a document"),
        tool("write_file", "Writes a file"),
    ]}));
    assert_eq!([world.first("read a file"), world.first("read_file")], ["a__load_text", "a__read_file"]);
}

#[test]
fn what_all_of_a_servers_tools_say_counts_for_nothing() {
    let ranking = |shared: &str| {
        let tools = ["Reads a file", "Sends mail", "Sets an alarm"]
            .map(|text| tool(&text[..4], &format!("{shared}{text}")));
        world_of(json!({"a": tools, "b": tracker()})).run(&["search", "--json", "create a login"]).json()
    };
    assert_eq!(ranking("Create a login first. "), ranking(""));

    let tools =
        ["Reads", "Sends", "Sets"].map(|verb| tool(verb, &format!("You need a login first. {verb} it.")));
    let world = World::new().one(json!({"tools": tools}), json!({}));
    let listed = world.serve().tool("search_tools", json!({"server": "a"}));
    assert_has(text(&listed), &["] Reads it.", "] Sends it."]);
}

#[test]
fn doubt_names_the_absent_product_or_the_server_that_lacks_the_operation() {
    let world = world_of(json!({"github": tracker(), "music": [tool("play", "Plays a song")]}));
    let mut client = world.serve();
    eventually("the model is loaded", || !client.search("commits").contains("degraded"));
    assert_has(&client.search("create an issue in Jira"), &["Nothing fits", "No server here is for Jira."]);
    assert_has(
        &client.search("change my GitHub avatar"),
        &["Nothing fits", "Server github seems to have no tool"],
    );
    for topic in ["create an issue about the Stripe webhook", "create a GitHub issue for Stripe"] {
        assert!(client.search(topic).starts_with("Best match first"), "{topic}");
    }
    let suite = world_of(json!({"atlassian": tracker()}));
    assert_eq!(suite.run(&["search", "--json", "create an issue in Jira"]).json()["confident"], true);
}

#[test]
fn the_right_subject_is_no_fit_without_the_operation_and_nor_is_nonsense() {
    let world = world_of(json!({
        "slack": [tool("post_message", "Posts a message to a channel"), tool("channels", "Lists the channels")],
        "notes": [tool("trash_note", "Puts a note in the trash"), tool("t2", "查询两个城市之间的火车票")],
    }));
    for (query, fits) in [
        ("post a Slack message", true),
        ("delete a Slack message", false),
        ("删除这条 Slack 消息", false),
        ("rename the Slack channel", false),
        ("delete a note", true),
        ("asdf qwer", false),
    ] {
        assert_eq!(world.run(&["search", "--json", query]).json()["confident"], fits, "{query}");
    }
}

#[test]
fn an_incomplete_search_never_says_that_no_tool_can_do_it() {
    let no_model = World::new().one(json!({"tools": tracker()}), json!({}));
    let broken = World::with_model();
    let servers =
        json!({"a": broken.upstream("a", json!({"tools": tracker()})), "jira": {"command": "/no/such"}});
    broken.configure(servers, json!({}));
    for (world, query) in [(no_model, "明天会下雨吗"), (broken, "plan a sprint in Jira")] {
        let reply = world.serve().search(query);
        assert_has(&reply, &["The search is incomplete"]);
        assert!(!reply.contains("no tool can") && !reply.contains("No server here"), "{reply}");
    }
}

#[test]
fn a_default_reply_names_thirty_more_and_a_limit_bounds_it() {
    let tools = |kind: &str| {
        Vec::from_iter((0..30).map(|n| {
            tool(&format!("{kind}_report_{n}"), &format!("Makes report {n} of {}", "many things ".repeat(40)))
        }))
    };
    let world = World::new();
    let entry = |name: &str| world.upstream(name, json!({"tools": tools(name)}));
    world.configure(json!({"sales": entry("sales"), "stock": entry("stock")}), json!({}));
    let mut client = world.serve();
    let reply = client.search("report");
    let (hits, names) = reply.split_once("Less likely, by server:").unwrap();
    assert_eq!([hits, names].map(|part| part.matches("_report_").count()), [10, 30]);
    assert_has(names, &["\nsales: sales__", "\nstock: stock__"]);
    assert!(json!(reply).to_string().len() < 5_000);
    let bounded = client.tool("search_tools", json!({"query": "report", "limit": 10}));
    assert_eq!(text(&bounded).matches("_report_").count(), 10);
}

#[test]
fn only_a_call_that_plausibly_answers_a_search_is_learned() {
    let world = world_of(json!({"a": [
        tool("clock", "Tells the current time"),
        tool("get_issue", "Shows an issue"),
        tool("close_issue", "Closes an issue"),
    ]}));
    let mut client = world.serve();
    eventually("the model is loaded", || !client.search("Sets").contains("degraded"));
    for query in [
        "gmail send mail",
        "gmail send mail",
        "order a pizza",
        "order a pizza",
        "hail a rickshaw",
        "close the issue",
    ] {
        client.search(query);
        client.call("a__clock", json!({}));
    }
    client.call("a__get_issue", json!({}));
    client.call("a__close_issue", json!({}));
    client.close();
    assert_eq!(
        world.run(&["learned", "--json"]).json(),
        json!({"server": "a", "tool": "close_issue", "queries": ["close the issue"]})
    );
}
