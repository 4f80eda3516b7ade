//! When a client stops reading, toolsift stops reading too, so that its queues stay small.

use std::{
    io::{BufRead, BufReader, Write},
    process::{ChildStdin, ChildStdout, Stdio},
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use crate::support::*;

/// Waits until `reading` returns the same value twice in a row, and returns that value.
fn wait_until_stable<T: PartialEq>(reading: impl Fn() -> T) -> T {
    let mut last = None;
    poll("the value stops changing", Duration::from_millis(1500), || last.replace(reading()) == last);
    last.unwrap()
}

/// Starts toolsift on stdio and sends `initialize`. Nothing reads the output until the test does.
fn serve_without_reading(world: &World) -> (Process, ChildStdin, BufReader<ChildStdout>) {
    let mut child = world
        .command(&["serve"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let mut input = child.stdin.take().unwrap();
    let output = child.stdout.take().unwrap();
    writeln!(input, "{}", initialize()).unwrap();
    (Process(child), input, BufReader::new(output))
}

#[test]
fn requests_wait_while_their_replies_are_unread() {
    const PINGS: usize = 50_000;
    let world = World::with_memory_cap().with_upstream(runner(json!({})), json!({}));
    let (_proxy, mut input, output) = serve_without_reading(&world);
    let sent = AtomicUsize::new(0);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for id in 0..PINGS {
                let ping = json!({"jsonrpc": "2.0", "id": format!("p{id}"), "method": "ping"});
                input.write_all(format!("{ping}\n").as_bytes()).unwrap();
                sent.fetch_add(1, Ordering::Relaxed);
            }
        });
        let taken = wait_until_stable(|| sent.load(Ordering::Relaxed));
        let answered =
            output.lines().take(PINGS + 1).filter(|line| line.as_ref().unwrap().contains(r#""result":{}"#));
        assert_eq!((taken < PINGS, answered.count()), (true, PINGS));
    });
}

#[test]
fn a_server_waits_while_its_logs_are_unread() {
    let world = World::with_memory_cap().with_upstream(runner(json!({})), json!({}));
    let (_proxy, mut input, output) = serve_without_reading(&world);
    let call = json!({"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": Client::perform_params(json!({"flood": 20_000}))});
    writeln!(input, "{call}").unwrap();
    let flooded = || world.received("a", "flooded").len();
    eventually("the logs begin", || flooded() > 0);
    let taken = wait_until_stable(flooded);
    assert!(taken < 1000, "{taken}");
    assert_eq!(
        output.lines().skip(1).take(taken + 50).filter(|line| line.as_ref().unwrap().len() > 100_000).count(),
        taken + 50
    );
}

#[test]
fn a_server_waits_while_its_replies_are_unread() {
    let world = World::with_memory_cap().with_upstream(runner(json!({})), json!({}));
    let (_proxy, mut input, output) = serve_without_reading(&world);
    let params = Client::perform_params(json!({"sleep": 1000, "bytes": 3_000_000}));
    for id in 2..102 {
        writeln!(input, "{}", json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params}))
            .unwrap();
    }
    eventually("the calls arrive", || world.received("a", "tools/call").len() == 100);
    let ended = wait_until_stable(|| world.count_rows("audit WHERE outcome = 'ok'"));
    assert!(ended < 50, "{ended}");
    assert_eq!(
        output.lines().skip(1).take(100).filter(|line| line.as_ref().unwrap().len() > 3_000_000).count(),
        100
    );
}
