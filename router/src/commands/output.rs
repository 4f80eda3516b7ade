//! Terminal input and output for the commands. Results go to stdout, and logs and progress go to stderr.

use std::{
    io::{self, IsTerminal, Read, Write},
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

/// Prints a line to stdout. Unlike `println!`, this returns an error and does not panic on a closed pipe.
pub fn say(line: impl std::fmt::Display) -> io::Result<()> {
    writeln!(io::stdout().lock(), "{line}")
}

/// Warns of each server whose tools a command leaves out, because the server has never listed them.
pub fn warn_of_unlisted(catalog: &toolsift_core::catalog::Catalog) {
    for server in catalog.servers.iter().filter(|server| !server.is_listed) {
        tracing::warn!(server = server.name, "has not listed its tools, and is left out");
    }
}

/// Prints a command's last line, and returns the exit status for success.
pub fn finish(line: impl std::fmt::Display) -> anyhow::Result<ExitCode> {
    say(line)?;
    Ok(ExitCode::SUCCESS)
}

/// Prints a value as one line of JSON, with unprintable characters escaped.
pub fn say_json(value: &impl serde::Serialize) -> io::Result<()> {
    say(text::printable_json(value))
}

/// Prints a server's text, and ends it with a line feed unless it is empty. A pipe or a file gets the text as it
/// is, and a terminal gets no control characters.
pub fn say_untrusted(text: &str) -> io::Result<()> {
    if text.is_empty() {
        return Ok(());
    }
    let text = text.strip_suffix('\n').unwrap_or(text);
    if io::stdout().is_terminal() { say(printable(text)) } else { say(text) }
}

/// Ignores the error of a closed stdout, so that a command can still exit with the status of its call.
pub fn unless_pipe_closed(printed: io::Result<()>) -> io::Result<()> {
    printed.or_else(|error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) })
}

/// Escapes the control characters of `text`, apart from line feeds and tabs.
pub fn printable(text: &str) -> String {
    text.replace("\r\n", "\n").split('\t').map(text::escape_unprintable).collect::<Vec<_>>().join("\t")
}

/// Reads all of stdin as text. Input of more than `limit` bytes is refused.
pub fn read_stdin(limit: usize) -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    io::stdin().take(limit as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > limit {
        bail_usage!("the input is larger than the limit of {} MiB", limit >> 20);
    }
    let Ok(text) = String::from_utf8(bytes) else { bail_usage!("the input is not UTF-8 text") };
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// Prints `question` and returns the line that the user types, trimmed. Returns `None` at the end of the input.
pub fn prompt(question: &str) -> io::Result<Option<String>> {
    write!(io::stdout(), "{question} ")?;
    io::stdout().flush()?;
    read_answer()
}

/// Prints `question` and reads a line without echoing it, as for a password.
pub fn prompt_hidden(question: &str) -> io::Result<String> {
    let terminal = console::Term::stderr();
    terminal.write_str(&format!("{question} "))?;
    terminal.read_secure_line()
}

/// Asks a yes-or-no question, where the default is no.
pub fn confirm(question: &str) -> io::Result<bool> {
    prompt(&format!("{question} [y/N]")).map(is_yes)
}

/// Like [`confirm`], for a command whose stdout may be going to a file.
pub fn confirm_on_stderr(question: &str) -> io::Result<bool> {
    eprint!("{question} [y/N] ");
    read_answer().map(is_yes)
}

fn read_answer() -> io::Result<Option<String>> {
    let mut answer = String::new();
    Ok((io::stdin().read_line(&mut answer)? > 0).then(|| answer.trim().to_owned()))
}

fn is_yes(answer: Option<String>) -> bool {
    answer.is_some_and(|answer| ["y", "yes"].contains(&answer.to_lowercase().as_str()))
}

pub fn exit_code(succeeded: bool) -> ExitCode {
    if succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Formats a table with a fixed number of columns, in the same way as [`grid`].
pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    grid(header.map(str::to_owned).into(), rows.into_iter().map(Vec::from))
}

/// Formats rows as aligned columns. Cells may hold untrusted text, so each cell is made one printable line.
pub fn grid(header: Vec<String>, rows: impl Iterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    let printable = |row: Vec<String>| row.iter().map(|cell| text::one_line(cell)).collect::<Vec<_>>();
    table.load_preset(presets::NOTHING).set_header(header).add_rows(rows.map(printable));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}

/// Starts a spinner on stderr. The spinner is hidden unless stderr is a terminal.
pub fn spinner() -> ProgressBar {
    let bar = idle_spinner();
    bar.enable_steady_tick(Duration::from_millis(200));
    bar
}

/// Creates a spinner that is not drawn until it ticks, and is hidden unless stderr is a terminal.
fn idle_spinner() -> ProgressBar {
    if io::stderr().is_terminal() { ProgressBar::new_spinner() } else { ProgressBar::hidden() }
}

/// Awaits `work`, while a terminal shows how many texts the search index has left to embed.
pub async fn with_progress<T>(router: &Router, work: impl Future<Output = T>) -> T {
    let bar = idle_spinner();
    let mut work = std::pin::pin!(work);
    loop {
        if let Ok(value) = tokio::time::timeout(Duration::from_millis(300), &mut work).await {
            bar.finish_and_clear();
            return value;
        }
        if let left @ 2.. = router.searcher.pending() {
            bar.set_message(format!("Embedding, once: {left} to go"));
            bar.tick();
        }
    }
}

/// Starts logging, at the level and in the format that suit `command`, and starts any export of traces.
pub fn start_telemetry(command: &Command) -> Telemetry {
    let level = match command {
        Command::Serve(_) => LevelFilter::INFO,
        // These commands report problems in their own output, so logged warnings would only repeat them.
        Command::Status(_)
        | Command::Add(_)
        | Command::Call(_)
        | Command::Run(_)
        | Command::Install(_)
        | Command::Ui(_) => LevelFilter::ERROR,
        _ => LevelFilter::WARN,
    };
    let format = match command {
        Command::Serve(serve) if serve.log_json => LogFormat::Json,
        Command::Serve(_) => LogFormat::Text,
        _ => LogFormat::Terminal,
    };
    toolsift_telemetry::start(level, format)
}
