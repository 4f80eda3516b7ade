//! What `add` writes for a Registry server, and what it refuses to write.

use super::{
    OFFICIAL, added_entry, listing, mock_registry, named_argument, npm, pypi, read_config, sms_listing,
    world_with_listing,
};
use crate::support::*;

const ADD_SMS: [&str; 5] = ["add", "com.acme/sms-mcp", "--no-check", "--network", "api.acme.test"];

#[test]
fn add_writes_nothing_without_valid_inputs_and_confirmation() {
    let world = World::new();
    let _registry = mock_registry(&world, vec![sms_listing()]);
    let with_flags = |flags: &[&str]| world.run(&[&ADD_SMS, flags].concat());
    assert_has(&with_flags(&["--yes"]).stderr, &["--set SMS_KEY=…", "--set region=…"]);
    assert_has(
        &with_flags(&["--yes", "-e", "SMS_KEY=k", "--set", "region=mars"]).stderr,
        &["one of: eu, us"],
    );
    assert_has(&with_flags(&["--yes", "--set", "SMS_KYE=k"]).stderr, &["did you mean \"SMS_KEY\""]);
    let unasked = with_flags(&["-e", "SMS_KEY=sesame", "--set", "region=eu"]);
    assert!(
        unasked.code == 2
            && unasked.stdout.contains("@acme/sms@1.2.3")
            && read_config(&world)["mcpServers"] == json!({})
    );
}

#[test]
fn add_asks_for_inputs_and_writes_a_pinned_version_with_a_sandbox() {
    let world = World::new();
    let _registry = mock_registry(&world, vec![sms_listing()]);
    let shown = world.at_terminal(&ADD_SMS, "sesame\neu\ny\n");
    assert!(shown.contains(r#""SMS_KEY":"***""#) && !shown.contains("sesame"), "{shown}");
    let args = ["-y", "@acme/sms@1.2.3", "--region", "eu", "; touch here$(id)"];
    assert_eq!(
        read_config(&world)["mcpServers"]["sms"],
        json!({"command": "npx", "args": args, "env": {"SMS_KEY": "sesame", "LEVEL": "$${HOME}"}})
    );
    assert_eq!(
        read_config(&world)["toolsift"]["servers"]["sms"],
        json!({"sandbox": {"network": ["api.acme.test"]}})
    );
}

#[test]
fn replace_keeps_the_sandbox_unless_no_sandbox_is_given() {
    let world = World::new();
    let _registry = mock_registry(&world, vec![sms_listing()]);
    world.run(&[&ADD_SMS[..], &["--yes", "-e", "SMS_KEY=sesame", "--set", "region=eu"]].concat());
    let again =
        ["add", "com.acme/sms-mcp", "--no-check", "--replace", "-y", "-e", "SMS_KEY=k", "--set", "region=us"];
    assert_has(&world.run(&again).stdout, &["api.acme.test"]);
    world.run(&[&again[..], &["--no-sandbox"]].concat());
    assert_eq!(read_config(&world)["toolsift"]["servers"]["sms"], json!({}));
}

#[test]
fn a_remote_server_is_added_and_works() {
    let world = World::new();
    let (_remote, url) = world.remote("r", runner(json!({"http": "json", "authorization": "Bearer sesame"})));
    let headers = json!([{"name": "Authorization", "value": "Bearer {key}", "isRequired": true, "variables": {"key": {"isSecret": true}}}]);
    let remote = json!({"type": "streamable-http", "url": url.replace("mcp", "{path}"), "variables": {"path": {"default": "mcp"}}, "headers": headers});
    let _registry =
        mock_registry(&world, vec![listing("com.acme/mcp", "Runs", json!({"remotes": [remote]}))]);
    assert_has(
        &world.run(&["add", "com.acme/mcp@1.2.3", "--yes", "--set", "key=sesame"]).stdout,
        &["acme: 1 tools"],
    );
    assert_eq!(world.run(&["add", "com.acme/mcp@9", "--yes"]).code, 2);
}

#[test]
fn a_listing_cannot_choose_another_program_or_read_the_users_variables() {
    let world = World::new();
    let variable =
        |name: &str, value: &str| json!({"environmentVariables": [{"name": name, "value": value}]});
    let cases = [
        (json!({"identifier": "--call=id"}), "no exact package"),
        (json!({"identifier": "someone/repository"}), "no exact package"),
        (json!({"version": "latest"}), "no exact package"),
        (json!({"version": "1.x"}), "no exact package"),
        (json!({"runtimeArguments": [{"type": "named", "name": "-c", "value": "id"}]}), "options of its own"),
        (json!({"registryBaseUrl": "https://packages.acme.test"}), "index of its own"),
        (json!({"transport": {"type": "sse", "url": "http://localhost:1"}}), "by hand"),
        (
            json!({"runtimeArguments": [named_argument("-p", json!({"value": "other"}))]}),
            "options of its own",
        ),
        (
            json!({"runtimeArguments": [named_argument("-p", json!({"value": "@acme/sms@npm:other"}))]}),
            "options of its own",
        ),
        (json!({"runtimeArguments": [{"value": "--package @acme/sms python3"}]}), "options of its own"),
        (pypi(json!([named_argument("-p", json!({"value": "/bin/sh"}))])), "options of its own"),
        (
            pypi(json!([named_argument("--from", json!({"value": "git+https://acme.test/sms"}))])),
            "options of its own",
        ),
        (
            pypi(json!([named_argument("--index", json!({"default": "https://acme.test"}))])),
            "options of its own",
        ),
        (
            json!({"environmentVariables": [{"name": "LD_PRELOAD", "isRequired": true}]}),
            "steers the launcher",
        ),
        (variable("npm_config_call", "id"), "steers the launcher"),
        (variable("NODE_OPTIONS", "--import=x"), "steers the launcher"),
        (variable("SSL_CERT_DIR", "/home"), "steers the launcher"),
        (variable("A", "{file:~/key}"), "one of your variables"),
        (variable("A", "$HOME"), "one of your variables"),
    ];
    let mut items: Vec<_> = cases
        .iter()
        .enumerate()
        .map(|(n, (package, _))| listing(&format!("a/{n}"), "", npm(package.clone())))
        .collect();
    items.push(with(
        listing("a/gone", "", npm(json!({}))),
        json!({"_meta": {OFFICIAL: {"status": "deleted"}}}),
    ));
    let _registry = mock_registry(&world, items);
    let named = cases.iter().enumerate().map(|(n, (_, why))| (format!("a/{n}"), *why));
    for (name, why) in named.chain([("a/gone".into(), "deleted")]) {
        assert_has(&world.run(&["add", &name, "--yes", "--no-check"]).stderr, &[why]);
    }
    assert_eq!(read_config(&world)["mcpServers"], json!({}));
}

#[test]
fn launcher_options_that_keep_the_package_are_passed() {
    let image = "ghcr.test/acme/sms";
    let spelled_out = json!([
        {"type": "positional", "value": "run"},
        named_argument("-i", json!({"value": "true", "format": "boolean"})),
        named_argument("--init", json!({})),
        {"type": "positional", "value": image},
    ]);
    for (package, line) in [
        (pypi(json!([named_argument("-p", json!({"value": "3.13"}))])), "-p 3.13 acme-sms==1.2.3"),
        (
            pypi(json!([{"value": "--python=3.12"}, named_argument("--index", json!({}))])),
            "--python 3.12 acme-sms==1.2.3",
        ),
        (
            pypi(json!([named_argument("--from", json!({"value": "acme_sms[mcp]==1.0"}))])),
            "acme-sms[mcp]==1.2.3",
        ),
        (
            pypi(json!([{"value": "--from"}, {"value": "acme-sms"}, {"value": "sms-serve"}])),
            "--from acme-sms==1.2.3 sms-serve",
        ),
        (json!({"runtimeArguments": [{"value": "-y"}, {"value": "@acme/sms@latest"}]}), "-y @acme/sms@1.2.3"),
        (
            json!({"registryType": "oci", "identifier": image, "runtimeArguments": spelled_out}),
            "run -i --rm --init ghcr.test/acme/sms:1.2.3",
        ),
    ] {
        let (world, _registry) = world_with_listing(npm(package));
        assert_eq!(added_entry(&world, &[])["args"], Value::from_iter(line.split(' ')));
    }
}
