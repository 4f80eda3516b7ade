//! Writing to the terminal: results to stdout, logs and progress to stderr.

use std::{
    io::{self, IsTerminal, Write},
    process::ExitCode,
    time::Duration,
};

use comfy_table::{Table, presets};
use indicatif::ProgressBar;
use toolsift_core::router::Router;
use toolsift_telemetry::{LogFormat, Telemetry};
use toolsift_util::text;
use tracing::level_filters::LevelFilter;

use super::Command;

/// Prints a line. Unlike `println!`, it does not panic on a closed pipe.
pub fn say(line: impl std::fmt::Display) -> io::Result<()> {
    writeln!(io::stdout().lock(), "{line}")
}

pub fn say_json(value: &impl serde::Serialize) -> io::Result<()> {
    say(text::printable_json(value))
}

/// The line that is typed after `question`. None at the end of the input.
pub fn prompt(question: &str) -> io::Result<Option<String>> {
    let (mut stdout, mut answer) = (io::stdout(), String::new());
    write!(stdout, "{question} ")?;
    stdout.flush()?;
    Ok((io::stdin().read_line(&mut answer)? > 0).then(|| answer.trim().to_owned()))
}

/// The line that is typed after `question`, which the terminal does not show.
pub fn prompt_unseen(question: &str) -> io::Result<String> {
    let terminal = console::Term::stderr();
    terminal.write_str(&format!("{question} "))?;
    terminal.read_secure_line()
}

pub fn ask(question: &str) -> io::Result<bool> {
    let answer = prompt(&format!("{question} [y/N]"))?.unwrap_or_default();
    Ok(["y", "yes"].contains(&answer.to_lowercase().as_str()))
}

pub fn success(succeeded: bool) -> ExitCode {
    if succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    grid(header.map(str::to_owned).into(), rows.into_iter().map(Vec::from))
}

/// Aligned columns. Cells may hold outside text, so each is made one printable line.
pub fn grid(header: Vec<String>, rows: impl Iterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    let printable = |row: Vec<String>| row.iter().map(|cell| text::one_line(cell)).collect::<Vec<_>>();
    table.load_preset(presets::NOTHING).set_header(header).add_rows(rows.map(printable));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}

/// It shows only on a terminal.
pub fn spinner() -> ProgressBar {
    let bar = if io::stderr().is_terminal() { ProgressBar::new_spinner() } else { ProgressBar::hidden() };
    bar.enable_steady_tick(Duration::from_millis(200));
    bar
}

/// Awaits `work`, showing on a terminal how much is left to embed.
pub async fn with_progress<T>(router: &Router, work: impl Future<Output = T>) -> T {
    let bar = if io::stderr().is_terminal() { ProgressBar::new_spinner() } else { ProgressBar::hidden() };
    let mut work = std::pin::pin!(work);
    loop {
        if let Ok(value) = tokio::time::timeout(Duration::from_millis(300), &mut work).await {
            bar.finish_and_clear();
            return value;
        }
        if let left @ 2.. = router.searcher.index().pending() {
            bar.set_message(format!("Embedding, once: {left} to go"));
            bar.tick();
        }
    }
}

/// Starts the log, at the level and in the format that suit `command`, and any export of traces.
pub fn start_telemetry(command: &Command) -> Telemetry {
    let level = match command {
        Command::Serve(_) => LevelFilter::INFO,
        // It reports the same troubles itself.
        Command::Status(_) | Command::Add(_) | Command::Call(_) | Command::Install(_) | Command::Ui(_) => {
            LevelFilter::ERROR
        }
        _ => LevelFilter::WARN,
    };
    let format = match command {
        Command::Serve(serve) if serve.log_json => LogFormat::Json,
        Command::Serve(_) => LogFormat::Text,
        _ => LogFormat::Terminal,
    };
    toolsift_telemetry::start(level, format)
}
