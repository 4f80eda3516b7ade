//! Queries and descriptions in languages other than English.

use super::example_catalog;
use crate::support::*;

#[test]
fn a_word_in_a_chinese_or_japanese_description_is_found_without_a_model() {
    let tools = [
        tool("a", "查询指定城市未来三天的天气预报"),
        tool("b", "指定したファイルの内容を読み込みます"),
        tool("c", "给猫喂食"),
    ];
    let world = World::new().with_upstream(json!({"tools": tools}), json!({}));
    let mut client = world.serve();
    assert_eq!(
        ["天气", "ファイル", "猫"].map(|word| client.found_tools(word)),
        [["a__a"], ["a__b"], ["a__c"]]
    );
    assert_has(&client.search("ファイル"), &["degraded", "embedding model"]);
}

#[test]
fn other_languages_work_without_configuration() {
    let world = World::with_model();
    for query in [
        "какая завтра будет погода",
        "明日の天気予報",
        "내일 날씨 어때",
        "Wie wird das Wetter morgen in der Stadt",
        "quel temps fera-t-il demain à la campagne",
        "¿va a llover mañana en la ciudad?",
    ] {
        let found = world.run(&["search", "--json", "--catalog", &example_catalog(), query]).json();
        assert_eq!(
            json!([found["tools"][0]["name"], found["degraded"]]),
            json!(["weather__get_forecast", null]),
            "{query}"
        );
    }
    let mixed = [
        tool("read_file", "Reads a file"),
        tool("git_log", "Shows the commit history"),
        tool("t3", "二つの都市の間の列車の切符を検索します"),
    ];
    let world = world.with_upstream(json!({"tools": mixed}), json!({}));
    assert_eq!(
        ["find railway tickets", "新幹線で大阪へ行きたい", "查看提交历史", "open a document"]
            .map(|query| world.top_tool(query)),
        ["a__t3", "a__t3", "a__git_log", "a__read_file"]
    );
}
