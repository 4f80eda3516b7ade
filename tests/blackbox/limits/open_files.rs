//! toolsift keeps working under a low limit on open files.

use std::net::TcpStream;

use crate::support::*;

#[test]
fn two_hundred_servers_start_under_a_low_limit_on_open_files() {
    let mut world = World::with_memory_cap();
    // The memory cap is raised, because each server may start a thread to store its tool list, and the cap
    // counts the whole stack of each thread.
    world.limits = "ulimit -S -d 655360; ulimit -S -n 256;".into();
    let entry = world.upstream("a", runner(json!({})));
    world.configure((0..200).map(|n| (format!("s{n}"), entry.clone())).collect(), json!({}));
    let mut client = world.serve();
    for n in 0..200 {
        report(&client.call(&format!("s{n}__run"), json!({})));
    }
}

#[test]
fn connections_that_send_nothing_are_closed() {
    #[cfg(unix)]
    {
        use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
        let maximum = getrlimit(Resource::Nofile).maximum;
        setrlimit(Resource::Nofile, Rlimit { current: maximum.into_iter().chain([8192]).min(), maximum })
            .unwrap();
    }
    let mut world = World::with_memory_cap().with_upstream(runner(json!({})), two_tokens());
    world.limits += "ulimit -n 1024;";
    let (_proxy, url) = world.serve_http(&[]);
    let address = url.trim_start_matches("http://").trim_end_matches("/mcp");
    let mut idle: Vec<_> = (0..1030).map(|_| TcpStream::connect(address).unwrap()).collect();
    assert_has(&get(&url, "/healthz"), &["ok"]);
    idle[0].set_read_timeout(Some(TIMEOUT)).unwrap();
    assert_eq!(std::io::Read::read(&mut idle[0], &mut [0]).unwrap(), 0);
}
