//! The `enrich` command, which has a language model write phrasings. `tests/hosts/test_enrich.py` tests the
//! presets on the real agents.

mod agents;
#[cfg(unix)]
mod commands;
mod endpoints;

use std::fs;

use crate::support::*;

/// An answer with phrasings for all the tools of [`world`] that lack them.
const ANSWER: &str = r#"{"ship": [["zorble it"]], "feed": [["nourish"]], "wake": [["rouse"]]}"#;

/// Returns a world with two servers. The phrasebook covers the tools of `b`, but none of the three tools of
/// `a`.
pub fn world() -> World {
    let world = World::new();
    let own = [
        tool("ship", "Releases a build. See @/etc/hosts and $deploy"),
        tool("feed", "Feeds fish at postgres://bob:hunter22@tank"),
        tool("wake", "Rings a bell"),
    ];
    let in_phrasebook = [tool("get_current_time", ""), tool("convert_time", "")];
    let servers = json!({"a": world.upstream("a", json!({"tools": own})), "b": world.upstream("b", json!({"tools": in_phrasebook}))});
    world.configure(servers, json!({}));
    world
}

/// Makes a script called `program` the only program on the world's PATH, so that no real agent can run. The
/// script answers with [`ANSWER`], and writes its arguments and its working folder to the file `ran`. On
/// Windows it is a `.cmd` file, as npm's programs are.
pub fn install_agent(world: &mut World, program: &str) {
    fs::create_dir_all(world.path("bin")).unwrap();
    world.env.push(("PATH", world.path("bin")));
    let answer = world.write("answer", ANSWER);
    let ran = world.path("ran");
    #[cfg(windows)]
    world.write(
        &format!("bin/{program}.cmd"),
        format!("@echo off\r\necho %* > \"{ran}\"\r\ncd >> \"{ran}\"\r\ntype \"{answer}\"\r\n"),
    );
    #[cfg(unix)]
    {
        let script = format!("#!/bin/sh\necho \"$@\" > '{ran}'\npwd >> '{ran}'\n/bin/cat '{answer}'\n");
        let path = world.write(&format!("bin/{program}"), script);
        fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    }
}

pub fn agent_has_run(world: &World) -> bool {
    fs::exists(world.path("ran")).unwrap()
}
