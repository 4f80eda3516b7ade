//! Who may call which tools, and where secrets may appear.

mod access_tokens;
mod http;
mod leaks;
mod masking;
mod rules;
mod stored_secrets;

use crate::support::*;

/// The access token of the user `ann` in tests that use [`world_with_bank`].
const TOKEN: &str = "anns-long-token";
/// A tool that writes. The dot is not valid in an exposed name, so the exposed and original names differ.
pub const PAYMENT_TOOL: &str = "send.money";
/// The API key of a server.
const KEY: &str = "sk4Fq81ZmW2pLx7";
const SHORT_PASSWORD: &str = "Xk29!pQz";

/// Returns a world with three tools: [`PAYMENT_TOOL`] writes, `balance` is read-only, and `liar` writes but
/// claims to be read-only.
pub fn world_with_bank(settings: Value) -> World {
    let tools = [
        tool(PAYMENT_TOOL, "Pays"),
        read_only(tool("balance", "Shows")),
        read_only(tool("liar", "Pays too")),
    ];
    World::new().with_upstream(json!({"tools": tools}), settings)
}

/// Returns a world whose upstream `a` has `tools` and the environment variables in `env`.
fn world_with_env(tools: Value, env: Value, settings: Value) -> World {
    let world = World::new();
    world.configure(
        json!({"a": with(world.upstream("a", json!({"tools": tools})), json!({"env": env}))}),
        settings,
    );
    world
}

/// Posts `body` to `url` with extra `headers`, and returns the HTTP status.
pub fn post_status(url: &str, headers: &[(&str, &str)], body: &Value) -> u16 {
    let request =
        headers.iter().fold(http().post(url), |request, (name, value)| request.header(*name, *value));
    request.json(body).send().unwrap().status().as_u16()
}
