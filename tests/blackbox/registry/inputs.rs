//! How `add` fills in the variables, headers and arguments that a listing declares.

use super::{ADD, added_entry, named_argument, npm, read_config, world_with_listing};
use crate::support::*;

#[test]
fn an_optional_variable_that_controls_the_launcher_is_set_only_by_the_user() {
    let variables = json!([{"name": "HOME"}, {"name": "NODE_OPTIONS", "default": "--import=x"}, {"name": "A", "default": "1"}]);
    let (world, _registry) = world_with_listing(npm(json!({"environmentVariables": variables})));
    assert_eq!(added_entry(&world, &[])["env"], json!({"A": "1"}));
    assert_eq!(added_entry(&world, &["--set", "HOME=/h"])["env"], json!({"HOME": "/h", "A": "1"}));
}

#[test]
fn an_undeclared_placeholder_is_asked_for() {
    for placeholder in ["{api_key}", "${api_key}", "{{api_key}}", "<api_key>"] {
        let headers = json!([{"name": "Authorization", "value": format!("Bearer {placeholder}")}]);
        let remote =
            json!({"type": "streamable-http", "url": "https://acme.test/{team}", "headers": headers});
        let (world, _registry) = world_with_listing(json!({"remotes": [remote]}));
        assert_has(
            &world.run(&["add", "a/s", "--yes", "--no-check"]).stderr,
            &["--set team=… --set api_key=…"],
        );
        let shown = world.at_terminal(&ADD, "red\nsesame\ny\n");
        assert!(!shown.contains("sesame"), "{shown}");
        assert_eq!(
            read_config(&world)["mcpServers"]["s"],
            json!({"type": "http", "url": "https://acme.test/red", "headers": {"Authorization": "Bearer sesame"}})
        );
        assert_eq!(added_entry(&world, &["--set", "team=red", "--set", "api_key="])["headers"], Value::Null);
    }
}

#[test]
fn a_required_variables_placeholder_is_filled_but_an_optional_log_format_is_kept() {
    let variables = json!([
        {"name": "KEY", "value": "{token}", "isRequired": true},
        {"name": "LOG", "value": "{time} {message}"},
    ]);
    let (world, _registry) = world_with_listing(npm(json!({"environmentVariables": variables})));
    assert_eq!(
        added_entry(&world, &["--set", "token=t"])["env"],
        json!({"KEY": "t", "LOG": "{time} {message}"})
    );
}

#[test]
fn an_optional_secret_is_asked_for_and_may_be_left_out() {
    let variables =
        json!([{"name": "A", "isSecret": true}, {"name": "B", "isSecret": true, "default": "sk-0000"}]);
    let (world, _registry) = world_with_listing(npm(json!({"environmentVariables": variables})));
    world.at_terminal(&ADD, "sesame\n\ny\n");
    assert_eq!(read_config(&world)["mcpServers"]["s"]["env"], json!({"A": "sesame"}));
    assert_has(&world.run(&[&ADD, &["--yes"][..]].concat()).stdout, &["also takes: A, B"]);
}

#[test]
fn a_flag_with_no_value_is_passed_and_an_option_with_no_value_is_not() {
    let arguments = json!([
        named_argument("--local", json!({})),
        named_argument("--stdio", json!({"description": "The transport", "isRequired": true})),
        named_argument("--plain", json!({"format": "boolean", "isRequired": true})),
        named_argument("--color", json!({"format": "boolean", "default": "true"})),
        named_argument("--dry-run", json!({"format": "boolean", "description": "Exits at once"})),
        named_argument("--account", json!({"description": "Whose messages to send"})),
        named_argument("--region", json!({"valueHint": "code"})),
        named_argument("--port", json!({})),
    ]);
    let (world, _registry) = world_with_listing(npm(json!({"packageArguments": arguments})));
    let line = |words: &str| Value::from_iter(format!("-y @acme/sms@1.2.3 {words}").split(' '));
    assert_eq!(added_entry(&world, &[])["args"], line("--local --stdio --plain --color"));
    let flags = ["local=false", "color=false", "dry-run=true", "port=1"].map(|pair| ["--set", pair]).concat();
    assert_eq!(added_entry(&world, &flags)["args"], line("--stdio --plain --color=false --dry-run --port 1"));
}

#[test]
fn a_default_that_may_be_an_example_is_not_used_without_asking() {
    let variables = json!([
        {"name": "TEAM", "isRequired": true, "default": "my-team"},
        {"name": "DIR", "isRequired": true, "default": "/path/to/files"},
        {"name": "MODE", "isRequired": true, "default": "fast", "choices": ["fast", "slow"]},
        {"name": "SENDER", "default": "<your number>"},
    ]);
    let (world, _registry) = world_with_listing(npm(json!({"environmentVariables": variables})));
    let unattended = world.run(&["add", "a/s", "--yes", "--no-check"]);
    assert_has(&unattended.stderr, &["--set TEAM=… (it suggests my-team) --set DIR=…\n"]);
    assert_has(&world.at_terminal(&ADD, "\nmine\ny\n"), &["TEAM [my-team]:"]);
    assert_eq!(
        read_config(&world)["mcpServers"]["s"]["env"],
        json!({"TEAM": "my-team", "DIR": "mine", "MODE": "fast"})
    );
}
