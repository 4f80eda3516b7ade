//! The child process that runs a script. QuickJS is built without its system library, so a script has no
//! files, network or environment, and can only send requests to toolsift.

use std::{
    io::{BufRead, Write},
    process::ExitCode,
    sync::mpsc,
    time::Duration,
};

use anyhow::{Context as _, Result};
use cpu_time::ProcessTime;
use rquickjs::{CatchResultExt, CaughtError, Context, Ctx, Function, Object, Runtime, context::EvalOptions};
use toolsift_util::limits;

use super::protocol::{End, Start, Turn};

/// The command-line argument that makes the toolsift binary act as a script's child process.
pub const ARGUMENT: &str = "--run-script";
const PRELUDE: &str = include_str!("prelude.js");
/// The name of the global object through which the engine calls the prelude's functions.
const ENTRY_POINTS: &str = "__toolsift";
const SCRIPT_STACK: usize = 4 << 20;
const WATCH_EVERY: Duration = Duration::from_millis(100);
/// The number of digits in the largest integer that a JavaScript number holds exactly.
const SAFE_DIGITS: usize = 16;

/// Runs the script on a second thread while the main thread enforces the limit on processor time. QuickJS
/// cannot do that itself, because it cannot be interrupted inside a built-in function.
pub fn main() -> ExitCode {
    toolsift_platform::forbid_opening_files();
    let (done, is_done) = mpsc::channel();
    let engine = std::thread::Builder::new().stack_size(2 * SCRIPT_STACK).spawn(move || done.send(run()));
    loop {
        match is_done.recv_timeout(WATCH_EVERY) {
            Ok(Ok(())) => return ExitCode::SUCCESS,
            Err(mpsc::RecvTimeoutError::Timeout) if engine.is_ok() => {}
            _ => return ExitCode::FAILURE,
        }
        let used = ProcessTime::try_now().map_or(Duration::MAX, |time| time.as_duration());
        if used > limits::SCRIPT_TIME {
            let seconds = limits::SCRIPT_TIME.as_secs();
            let _ = finish(End::failed(format!("it is past the limit of {seconds} s of processor time")));
            return ExitCode::FAILURE;
        }
    }
}

fn send_line(line: &str) -> Result<()> {
    let mut output = std::io::stdout().lock();
    Ok(writeln!(output, "{line}").and_then(|()| output.flush())?)
}

fn finish(end: End) -> Result<()> {
    send_line(&serde_json::to_string(&Turn { end: Some(end), ..Turn::default() })?)
}

fn run() -> Result<()> {
    toolsift_platform::lower_thread_priority(toolsift_platform::Priority::Low);
    let mut lines = std::io::stdin().lock().lines().map_while(Result::ok);
    let start: Start = serde_json::from_str(&lines.next().context("no script came")?)?;
    let runtime = Runtime::new()?;
    runtime.set_memory_limit(limits::SCRIPT_MEMORY);
    runtime.set_max_stack_size(SCRIPT_STACK);
    runtime.set_host_promise_rejection_tracker(Some(Box::new(|ctx, promise, reason, is_handled| {
        let _ =
            entry_point(&ctx, "rejected").and_then(|note| note.call::<_, ()>((promise, reason, is_handled)));
    })));
    let context = Context::full(&runtime)?;
    let outcome = context.with(|ctx| {
        exchange_turns(&ctx, start, lines).catch(&ctx).or_else(|thrown| finish(failure(&thrown)))
    });
    // The process exits next, so freeing each JavaScript object would only waste time.
    std::mem::forget((context, runtime));
    outcome
}

fn entry_point<'js>(ctx: &Ctx<'js>, name: &str) -> rquickjs::Result<Function<'js>> {
    ctx.globals().get::<_, Object>(ENTRY_POINTS)?.get(name)
}

fn evaluate<'js>(ctx: &Ctx<'js>, filename: &str, source: String) -> rquickjs::Result<Function<'js>> {
    let mut options = EvalOptions::default();
    options.filename = Some(filename.into());
    options.strict = false;
    ctx.eval_with_options(source, options)
}

/// Starts the script, and exchanges turns with toolsift until toolsift closes the pipe.
fn exchange_turns(ctx: &Ctx, start: Start, mut lines: impl Iterator<Item = String>) -> rquickjs::Result<()> {
    let prelude = evaluate(ctx, "toolsift", PRELUDE.into())?;
    let entry_points: Object = prelude.call((start.seed | 1, start.began as f64, start.now as f64))?;
    ctx.globals().prop(ENTRY_POINTS, entry_points)?;
    // The wrapper adds no line before the code, so that errors carry the model's own line numbers.
    let script = evaluate(ctx, "script", format!("(async function () {{{}\n}})", start.code))?;
    entry_point(ctx, "start")?.call::<_, ()>((script,))?;
    loop {
        if let Err(error) = ctx.drain_jobs() {
            return Err(ctx.throw(error.into_value(ctx)?));
        }
        let turn: String = entry_point(ctx, "turn")?.call(())?;
        let Some(line) = send_line(&turn).ok().and_then(|()| lines.next()) else { return Ok(()) };
        let has_long_numbers =
            line.split(|c: char| !c.is_ascii_digit()).any(|digits| digits.len() >= SAFE_DIGITS);
        entry_point(ctx, "settle")?.call::<_, ()>((line, has_long_numbers))?;
    }
}

/// Converts an exception that the prelude could not catch: a syntax error, an exceeded limit, or an error in
/// a timer's callback.
fn failure(thrown: &CaughtError) -> End {
    let (message, stack) = match thrown {
        CaughtError::Exception(error) => {
            let name = error.get::<_, String>("name").unwrap_or_default();
            (format!("{name}: {}", error.message().unwrap_or_default()), error.stack().unwrap_or_default())
        }
        // QuickJS throws null when it has no memory left to create an error.
        CaughtError::Value(value) if value.is_null() => ("out of memory".into(), String::new()),
        other => (other.to_string(), String::new()),
    };
    End::Failed { message, stack }
}
