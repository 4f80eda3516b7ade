//! MCP tasks on both protocols, between toolsift and its clients and between toolsift and its servers.

use crate::support::*;

/// Every combination of a client's protocol revision and an upstream's `era`.
const PAIRINGS: [(&str, &str); 4] =
    [(LEGACY, "legacy"), (LEGACY, "modern"), (MODERN, "legacy"), (MODERN, "modern")];

/// Returns a world whose only tool must be called as a task.
fn world_requiring_tasks(era: &str) -> World {
    let tool = with(tool("run", ""), json!({"execution": {"taskSupport": "required"}}));
    World::new().with_upstream(json!({"era": era, "tools": [tool]}), json!({"pin": ["*"]}))
}

/// Polls the task `id` until it has `status`, and returns the task.
fn wait_for_status(client: &mut Client, id: &Value, status: &str) -> Value {
    let mut task = Value::Null;
    eventually(status, || {
        task = client.result("tasks/get", json!({"taskId": id}));
        task["status"] == status
    });
    task
}

#[test]
fn a_tool_that_requires_a_task_works_for_a_client_without_task_support() {
    for (revision, era) in PAIRINGS {
        let world = world_requiring_tasks(era);
        let mut client = world.start(&[], revision).handshake(json!({"elicitation": {}}));
        let listed = client.result("tools/list", json!({}));
        assert_eq!(listed["tools"][4]["execution"]["taskSupport"], "optional");
        let call = Client::perform_params(json!({"task": true, "ask": question()}));
        let (_, result) = client.call_and_answer(call, json!({"action": "accept"}));
        assert_eq!(report(&result)["answer"]["result"]["action"], "accept", "{revision} {era}");
        assert!(result["_meta"].is_null() && world.received("a", "created").len() == 1, "{result}");
    }
}

#[test]
fn the_error_of_a_servers_task_becomes_the_calls_error() {
    for (revision, era) in PAIRINGS {
        let world = world_requiring_tasks(era);
        let mut client = world.start(&[], revision).handshake(json!({"elicitation": {}}));
        let failed = client.perform(json!({"task": true, "error": {"code": 7, "message": "no disk"}}));
        assert_has(error_text(&failed), &["error 7: no disk"]);
    }
}

#[test]
fn cancelling_a_call_cancels_the_servers_task() {
    for (revision, era) in PAIRINGS {
        let world = world_requiring_tasks(era);
        let mut client = world.start(&[], revision).handshake(json!({"elicitation": {}}));
        let id = client.send("tools/call", Client::perform_params(json!({"task": true, "until": "never"})));
        eventually("toolsift polls the task", || {
            ["tasks/get", "tasks/result"]
                .iter()
                .flat_map(|method| world.received("a", method))
                .any(|sent| sent["params"]["taskId"] == "upstream-task-0")
        });
        client.notify("notifications/cancelled", json!({"requestId": id}));
        eventually("the task is cancelled", || world.received("a", "tasks/cancel").len() == 1);
    }
}

#[test]
fn a_task_whose_server_dies_has_an_unknown_outcome() {
    for era in ["legacy", "modern"] {
        let world = world_requiring_tasks(era);
        assert_has(
            error_text(&world.serve().perform(json!({"task": true, "exit": "boom"}))),
            &["may or may not"],
        );
        assert_eq!(world.received("a", "created").len(), 1);
    }
}

#[test]
fn a_modern_client_gets_toolsifts_own_task_and_not_the_servers() {
    for era in ["legacy", "modern"] {
        let world = world_requiring_tasks(era);
        let mut client = world
            .start(&[], MODERN)
            .handshake(json!({"elicitation": {}, "extensions": {"io.modelcontextprotocol/tasks": {}}}));
        let id = client.perform(json!({"task": true, "ask": question()}))["taskId"].clone();
        let asking = wait_for_status(&mut client, &id, "input_required");
        let key = asking["inputRequests"].as_object().unwrap().keys().next().unwrap();
        client.result("tasks/update", json!({"taskId": id, "inputResponses": {key: {"action": "cancel"}}}));
        assert_eq!(
            report(&wait_for_status(&mut client, &id, "completed")["result"])["answer"]["result"]["action"],
            "cancel"
        );
        assert_eq!(
            client.request("tasks/get", json!({"taskId": "upstream-task-0"}))["error"]["code"],
            -32602
        );
    }
}

#[test]
fn a_legacy_client_can_run_any_call_as_a_task_that_only_its_token_sees() {
    let world = World::new().with_upstream(runner(json!({})), two_tokens());
    let (_proxy, url) = world.serve_http(&[]);
    let [mut ann, mut bob] =
        ["anns", "bobs"].map(|token| Client::over_http(&url, LEGACY).with_token(token).handshake(json!({})));
    assert!(ann.handshake_result["capabilities"]["tasks"]["requests"]["tools"]["call"].is_object());
    let [slow, endless] = [world.path("go"), "never".into()].map(|until| {
        let call = with(Client::perform_params(json!({"until": until})), json!({"task": {"ttl": 1000}}));
        json!({"taskId": ann.result("tools/call", call)["task"]["taskId"]})
    });
    assert_eq!(ann.result("tasks/get", slow.clone())["status"], "working");
    for method in ["tasks/get", "tasks/result", "tasks/cancel"] {
        assert_eq!(bob.request(method, slow.clone())["error"]["code"], -32602);
    }
    let waiting = ann.send("tasks/result", slow.clone());
    world.write("go", "");
    let result = ann.reply(waiting)["result"].clone();
    assert_eq!(
        (&report(&result)["tool"], &result["_meta"]["io.modelcontextprotocol/related-task"]),
        (&json!("run"), &slow)
    );
    assert_eq!(ann.request("tasks/cancel", slow)["error"]["code"], -32602);
    assert_eq!(ann.result("tasks/cancel", endless)["status"], "cancelled");
    eventually("the server is told", || world.received("a", "notifications/cancelled").len() == 1);
}

#[test]
fn the_task_of_a_failed_call_has_the_reason_as_its_status_message() {
    let world = World::new().with_upstream(runner(json!({})), two_tokens());
    let (_proxy, url) = world.serve_http(&[]);
    let mut ann = Client::over_http(&url, LEGACY).with_token("anns").handshake(json!({}));
    let failing =
        ann.result("tools/call", json!({"name": "call_tool", "arguments": {"name": "none"}, "task": {}}));
    assert_has(
        wait_for_status(&mut ann, &failing["task"]["taskId"], "failed")["statusMessage"].as_str().unwrap(),
        &["no tool"],
    );
}
