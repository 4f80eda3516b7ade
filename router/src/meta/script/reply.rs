//! What a model is told when its script has ended: the value, or the line and how far it got.

use serde_json::json;

use crate::{
    base::{limits, text},
    call::{DECLINED, OTHER_SERVER},
    script::{End, Ended, Progress},
    store::WriteState,
    tool::schema,
    wire::{Json, Payload, Sample},
};

const GO_ON: &str = "To go on from there";
const MESSAGE_BYTES: usize = 4_000;
/// Of each kind, the last are shown.
const WRITES_SHOWN: usize = 10;

pub fn reply(Ended { end, reused, last, progress }: Ended, code: &str) -> Payload {
    let (message, stack) = match end {
        End::Failed { message, stack } => (message, stack),
        End::Returned(text) => {
            let nothing = || {
                let completed =
                    progress.writes.iter().filter(|(_, state)| *state == WriteState::Completed).count();
                format!(
                    "The script ran to its end, with {} completed, and returned undefined. Only a return in the code's top level is shown, and console is not.{}",
                    text::count(completed, "write"),
                    last_value(last.as_ref()),
                )
            };
            let open = progress.writes.iter().any(|(_, state)| state.is_open()).then(|| describe(&progress));
            let texts = [text.unwrap_or_else(nothing)].into_iter().chain(open);
            return Payload::of(
                json!({"content": texts.map(|text| json!({"type": "text", "text": text})).collect::<Vec<_>>()}),
            );
        }
    };
    let message = match &message[..message.floor_char_boundary(MESSAGE_BYTES)] {
        "InternalError: out of memory" | "out of memory" => {
            format!("it is past the limit of {} MiB of memory", limits::SCRIPT_MEMORY >> 20)
        }
        missing if missing.starts_with("ReferenceError") && missing.ends_with("is not defined") => {
            format!(
                "{missing}. Beside JavaScript itself, a script has only call(name, args), result(id) and setTimeout."
            )
        }
        syntax if syntax.starts_with("SyntaxError") && last.is_none() => {
            format!("{syntax}. Write plain JavaScript, with no types, import or export.")
        }
        misread if misread.starts_with("TypeError") || misread.starts_with("SyntaxError") => {
            format!("{misread}.{}", last_value(last.as_ref()))
        }
        other => other.to_owned(),
    };
    let place = place(&stack, code).unwrap_or_default();
    if message.contains(OTHER_SERVER) {
        // The key would only be refused again.
        return Payload::error(format!("The script stopped{place}: {message}\n\n{}", list(&progress.writes)));
    }
    let reused = match reused {
        0 => String::new(),
        count => format!(
            " An earlier run gave {}. A new key starts afresh, and writes again.",
            text::count(count, "answer")
        ),
    };
    Payload::error(format!(
        "The script stopped{place}: {message}\n\n{}{reused}",
        describe_with(
            &progress,
            if message.contains(DECLINED) { "Only if the user asks for it" } else { GO_ON }
        )
    ))
}

/// The line that `stack` names, with the code around its column.
fn place(stack: &str, code: &str) -> Option<String> {
    const SHOWN: usize = 100;
    let mut numbers = stack
        .split("script:")
        .nth(1)?
        .split(|c: char| !c.is_ascii_digit())
        .map(|digits| digits.parse::<usize>().ok());
    let number = numbers.next()??.clamp(1, code.lines().count());
    let (line, column) = (code.lines().nth(number - 1)?, numbers.next().flatten().unwrap_or(0));
    let start =
        line.floor_char_boundary(column.saturating_sub(SHOWN * 2 / 3).min(line.len().saturating_sub(SHOWN)));
    Some(format!(" at line {number} ({})", text::excerpt(&line[start..], SHOWN)))
}

/// A wrong guess at a result's shape is the commonest mistake.
fn last_value(value: Option<&Json>) -> String {
    let describe = |value: &Json| {
        let shape = schema::outline(&schema::infer(&Sample::of(value.text(), 16)?, true), 300);
        Some(format!(" Its last call gave {shape}: {}", text::excerpt(value.text(), 160)))
    };
    value.filter(|value| value.text().len() <= limits::QUEUE_BYTES).and_then(describe).unwrap_or_default()
}

/// Which writes completed, and how to go on.
pub fn describe(progress: &Progress) -> String {
    describe_with(progress, GO_ON)
}

fn describe_with(Progress { key, writes }: &Progress, go_on: &str) -> String {
    if writes.is_empty() {
        return "It changed nothing.".into();
    }
    let text = list(writes);
    let key = text::printable_json(key);
    format!(
        "{text}{go_on}, send the whole script again, mended if need be, with \"idempotency_key\": {key}. \
         A call with the same arguments as a completed one gives its first result, and does not run again."
    )
}

/// The writes under a heading for each state.
fn list(writes: &[(String, WriteState)]) -> String {
    let mut text = String::new();
    for (wanted, heading) in [
        (WriteState::Completed, "Writes that completed"),
        (WriteState::Failed, "Writes that failed"),
        (
            WriteState::Unknown,
            "Writes that may or may not have run, and will throw again; check, then catch or skip them",
        ),
        (WriteState::NotRun, "Writes that did not run"),
    ] {
        let calls: Vec<_> = writes
            .iter()
            .filter(|(_, state)| *state == wanted)
            .map(|(call, _)| format!("- {call}\n"))
            .collect();
        let hidden = calls.len().saturating_sub(WRITES_SHOWN);
        if !calls.is_empty() {
            let earlier = if hidden > 0 { format!("- {hidden} earlier ones\n") } else { String::new() };
            text += &format!("{heading} ({}):\n{earlier}{}", calls.len(), calls[hidden..].concat());
        }
    }
    text
}
