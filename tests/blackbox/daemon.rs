//! The daemon, which serves all windows and shell commands of a config from one process.

mod failures;
mod lifetime;
mod sessions;
mod sharing;

use crate::support::*;

/// Returns a world whose config turns the daemon on. Its upstream `a` has the settings `server`.
fn world(server: Value) -> World {
    World::new().with_upstream(runner(json!({})), json!({"daemon": true, "servers": {"a": server}}))
}

/// Starts a window in `folder`, which is created, with further environment `variables`.
fn window_in(world: &World, folder: &str, variables: &[(&str, &str)]) -> Client {
    std::fs::create_dir_all(world.path(folder)).unwrap();
    let mut command = world.command(&["serve"]);
    command.current_dir(world.path(folder)).envs(variables.iter().copied());
    world.start_command(command, LEGACY).handshake(json!({}))
}

/// Returns the process id of the upstream `a` that serves `client`.
#[track_caller]
fn server_pid(client: &mut Client) -> Value {
    report(&client.perform(json!({})))["pid"].clone()
}
