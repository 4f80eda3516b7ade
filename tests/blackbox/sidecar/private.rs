//! `serve --private`, which serves only the program that started it.

use std::{
    io::{BufRead, BufReader},
    process::Stdio,
};

use crate::{search::world_with_zoo, support::*};

#[test]
fn a_private_server_takes_only_its_own_token_and_ends_when_its_stdin_closes() {
    let world = world_with_zoo(two_tokens());
    let child = world.command(&["serve", "--private"]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
    let mut server = Process(child.unwrap());
    let line = BufReader::new(server.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let address: Value = serde_json::from_str(&line).unwrap();
    let url = format!("{}/mcp", address["url"].as_str().unwrap());

    let status = |token| post(&url, "/v1/tools", token, &json!({})).0;
    assert_eq!([address["token"].as_str(), Some("anns"), None].map(status), [200, 401, 401]);
    drop(server.0.stdin.take());
    eventually("the server has ended", || {
        server.0.try_wait().unwrap().is_some_and(|status| status.success())
    });
}
