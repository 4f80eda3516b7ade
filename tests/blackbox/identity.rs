//! One server is never taken for another.

use crate::support::*;

fn configure(world: &World, extra: Value, settings: Value) {
    world.configure(json!({"db": with(world.upstream("db", runner(json!({}))), extra)}), settings);
}

/// Pairs of entries that differ only in what looks random or secret, or in a key that only a host reads.
fn near_twins() -> [[Value; 2]; 4] {
    let env = |name: &str, value: &str| json!({"env": {name: value}});
    [
        [env("STAGE", "DEVELOPMENT"), env("STAGE", "PRODUCTION")],
        [env("API_KEY", "sk_test_4eC39HqLyjWD"), env("API_KEY", "sk_live_4eC39HqLyjWD")],
        [env("DB", "postgres://app:one@h/d"), env("DB", "postgres://app:two@h/d")],
        [json!({"account": "office"}), json!({"account": "private"})],
    ]
}

fn run_in(world: &World, folder: &str, args: &[&str]) -> Value {
    std::fs::create_dir_all(world.path(folder)).unwrap();
    Output::of(world.command(args).current_dir(world.path(folder))).json()
}

#[test]
fn a_standing_approval_covers_one_entry_alone() {
    for [first, second] in near_twins() {
        let world = World::new();
        let call = |entry: &Value| {
            configure(&world, entry.clone(), json!({"confirmWrites": true}));
            world.run(&["call", "db__run"]).json()
        };
        call(&first);
        world.approve("a\n");
        assert_has(refusal(&call(&second)), &["needs the user's approval"]);
        report(&call(&with(first, json!({"disabled": false}))));
        assert_eq!(world.received("db", "tools/call").len(), 1);
    }
}

#[test]
fn a_key_neither_runs_nor_replays_under_another_entry() {
    for [first, second] in near_twins() {
        let world = World::new();
        let call = |entry: &Value| {
            configure(&world, entry.clone(), json!({}));
            world.run(&["call", "db__run", "--idempotency-key", "k"]).json()
        };
        let result = call(&first);
        assert_has(refusal(&call(&second)), &["entry changed", "did not run"]);
        assert_eq!(report(&call(&first)), report(&result));
        assert_eq!(world.received("db", "tools/call").len(), 1);
    }
}

#[test]
fn a_child_in_another_folder_is_another_server() {
    let world = World::new();
    let call = |folder, key| run_in(&world, folder, &["call", "db__run", "--idempotency-key", key]);
    configure(&world, json!({}), json!({}));
    report(&call("one", "k"));
    assert_has(refusal(&call("two", "k")), &["another project's folder"]);

    configure(&world, json!({"cwd": world.path("one")}), json!({}));
    assert_eq!(report(&call("one", "fixed")), report(&call("two", "fixed")));
    assert_eq!(world.received("db", "tools/call").len(), 2);
}

#[test]
fn a_scripts_steps_are_neither_reused_nor_repeated_under_another_entry() {
    let world = World::new();
    let run = |stage: &str, ending: &str, key: &str| {
        configure(&world, json!({"env": {"STAGE": stage}}), json!({"scripts": true}));
        let code = format!("try {{ await call('db__run') }} catch {{}}; {ending}");
        world.run(&["call", "run_script", &json!({"code": code, "idempotency_key": key}).to_string()]).json()
    };
    refusal(&run("test", "throw 1", "k"));
    assert_has(
        refusal(&run("live", "return 1", "k")),
        &["neither repeated nor reused", "new idempotency_key"],
    );
    assert_eq!(text(&run("test", "return 1", "k")), "1");
    assert_eq!(world.received("db", "tools/call").len(), 1);
    assert_eq!(text(&run("live", "return 1", "new")), "1");
    assert_eq!(world.received("db", "tools/call").len(), 2);

    // The refusal does not reopen a script that has finished, so the same code with no key writes anew.
    assert!(!refusal(&run("test", "return 1", "new")).contains("To go on"));
    assert_eq!(text(&run("live", "return 1", "")), "1");
    assert_eq!(world.received("db", "tools/call").len(), 3);
}

#[test]
fn replies_show_the_names_that_an_exposed_name_has_lost() {
    let world = World::new();
    let server =
        |log| world.upstream(log, json!({"tools": [tool("run_sql", "Runs SQL"), tool("查询天气", "")]}));
    world.configure(
        json!({"正式库": server("live"), "测试库": server("test")}),
        json!({"confirmWrites": true}),
    );
    let mut client = world.serve();
    let names = client.found("run sql");
    let real = ["run_sql on 正式库", "run_sql on 测试库"];
    assert_has(&client.search("run sql"), &real);
    assert_has(text(&client.tool("describe_tools", json!({"names": names}))), &real);
    assert_has(refusal(&client.call("run_sql", json!({}))), &real);
    let listed = world.start(&["--mode", "all"], LEGACY).greet(json!({})).result("tools/list", json!({}));
    for shown in [listed.to_string(), world.run(&["list"]).stdout] {
        assert_has(&shown, &[real[0], real[1], "查询天气 on 正式库"]);
    }
    client.call("正式库__run_sql", json!({}));
    client.close();
    assert_has(&world.approve("n\n"), &real[..1]);
    assert_has(&world.run(&["audit"]).stdout, &real[..1]);
}

#[test]
fn equal_calls_of_two_projects_wait_apart_and_say_whose_they_are() {
    let world = World::new();
    configure(&world, json!({}), json!({"confirmWrites": true}));
    let config = std::fs::read(world.path("toolsift.json")).unwrap();
    let [a, b] = ["a.json", "b.json"].map(|name| world.write(name, &config));
    let call =
        |config: &str| world.start(&["--config", config], LEGACY).greet(json!({})).call("db__run", json!({}));
    refusal(&call(&a));
    refusal(&call(&b));

    let shown = world.at_terminal(&["approve", "--config", &a], "y\ny\n");
    assert_has(&shown, &["From test · ", "a.json", "Left out: 1 call"]);
    assert!(!shown.contains("b.json"), "{shown}");
    refusal(&call(&b));
    report(&call(&a));
}

#[test]
fn standing_approvals_are_listed_and_taken_back_by_config() {
    let world = World::new();
    let [a, b] = ["a", "b"].map(|name| {
        configure(&world, json!({"env": {"PROJECT": name}}), json!({"confirmWrites": true}));
        let config =
            world.write(&format!("{name}.json"), std::fs::read(world.path("toolsift.json")).unwrap());
        world.run(&["call", "db__run", "--config", &config]);
        world.approve("a\n");
        config
    });
    assert_has(&world.run(&["approvals"]).stdout, &["a.json", "b.json"]);
    assert_has(
        &world.run(&["approvals", "--revoke", "all", "--config", &a]).stdout,
        &["1 standing approval."],
    );
    assert_eq!([a, b].map(|config| world.run(&["call", "db__run", "--config", &config]).code), [1, 0]);
}
