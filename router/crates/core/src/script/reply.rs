//! Writes the reply for a script that has ended: its return value, or else where it failed, which writes ran
//! and how to resume.

use toolsift_protocol::{
    tool::schema,
    wire::{Json, JsonSample, Payload},
};
use toolsift_store::{Run, RunState};
use toolsift_util::{limits, text};

use super::{End, Ended, NotStarted, ScriptProgress, Stop};
use crate::call::OTHER_SERVER;

/// The usual opening words of the advice on how to resume a script.
pub const RESUME_INTRO: &str = "To go on from there";
/// The opening words of the advice on how to resume, if the user declined one of the script's calls.
pub const RESUME_INTRO_IF_DECLINED: &str = "Only if the user asks for it";
const MESSAGE_BYTES: usize = 4_000;
/// The most writes that a reply lists under one heading. The latest writes are the ones shown.
const WRITES_SHOWN: usize = 10;

pub fn not_started(why: NotStarted) -> String {
    match why {
        NotStarted::TooMany => format!("The script did not run: {} are running, which is the limit. Wait for one to end.", limits::SCRIPTS_PER_TOKEN),
        NotStarted::KeyReused => "This idempotency_key is that of another script, which has finished, so this one did not run. Use a new key.".into(),
        NotStarted::OtherServer => format!(
            "The script did not run: this idempotency_key was used {OTHER_SERVER}. Its calls are neither repeated nor reused; \
             `toolsift audit --script KEY` shows them. With a new idempotency_key the script runs afresh, and makes every write again."
        ),
        NotStarted::Store(error) => format!("The script did not run: toolsift cannot reach its store ({error:#}). Try again later."),
    }
}

/// Returns the reply for a script that ran. `resume_intro` is the opening of any advice on how to resume it.
pub fn ended(ended: Ended, code: &str, resume_intro: &str) -> Payload {
    let Ended { end, stop, reused, last, timers, progress } = ended;
    let count = |wanted| progress.writes.iter().filter(|(_, state)| *state == wanted).count();
    let mut reply = match end {
        End::Returned(text) => {
            let mut reply = Payload::text(text.unwrap_or_else(|| {
                format!(
                    "The script ran to its end, with {} completed, and returned undefined. Only a return in the code's top level is shown, and console is not.{}",
                    text::count(count(RunState::Done), "write"),
                    last_value(last.as_ref()),
                )
            }));
            if count(RunState::Cancelled) > 0 {
                reply.append_text(&describe_with(&progress, resume_intro));
            } else if count(RunState::Unknown) > 0 {
                reply.append_text(&list(&progress.writes));
            }
            if timers > 0 {
                let timers = text::count(timers, "timer");
                reply.append_text(&format!("The script returned before {timers} had fired, so the code that waited there did not run."));
            }
            reply
        }
        End::Failed { message, stack } => {
            let advice = match stop {
                Some(Stop::Unclear(_)) => {
                    list(&progress.writes) + "Send only what is left to do, with a new idempotency_key."
                }
                Some(Stop::Repeat(..)) => format!(
                    "{}{} It then also gets the earlier results of its reads. If this is new work, and not a retry, \
                     send it with a new idempotency_key instead; every write then runs.",
                    list(&progress.writes),
                    resume_with(&progress.key, "To go on with the unfinished work")
                ),
                _ => describe_with(&progress, resume_intro),
            };
            let location = location(&stack, code).unwrap_or_default();
            let message = explain(&message, last.as_ref());
            Payload::error(format!("The script stopped{location}: {message}\n\n{advice}"))
        }
    };
    if let Some(note) = reuse_note(&reused) {
        reply.append_text(&note);
    }
    reply
}

/// Returns a note on the steps whose results came from an earlier attempt, or `None` if there were none.
fn reuse_note(steps: &[Run]) -> Option<String> {
    let writes: Vec<_> = steps.iter().filter(|step| step.is_call()).map(|write| &write.summary).collect();
    // A step without a server's identity, such as a timer, does not count as a read.
    let reads = steps.iter().filter(|step| !step.is_call() && !step.identity.is_empty()).count();
    let counts = format!("{} and {}", text::count(reads, "read"), text::count(writes.len(), "write"));
    let writes_list = bullets(&writes);
    let note =
        format!("Reused from an earlier run with this key, and not run again: {counts}.\n{writes_list}");
    (reads + writes.len() > 0).then_some(note)
}

/// Returns a script's error message, with advice added for common mistakes.
fn explain(message: &str, last: Option<&Json>) -> String {
    match &message[..message.floor_char_boundary(MESSAGE_BYTES)] {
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
            format!("{misread}.{}", last_value(last))
        }
        other => other.to_owned(),
    }
}

/// Returns the number of the script's line that `stack` points to, with an excerpt of the code around the
/// column.
fn location(stack: &str, code: &str) -> Option<String> {
    const SHOWN: usize = 100;
    let position = stack.split("script:").nth(1)?;
    let mut numbers =
        position.split(|c: char| !c.is_ascii_digit()).map(|digits| digits.parse::<usize>().ok());
    let number = numbers.next()??.clamp(1, code.lines().count());
    let line = code.lines().nth(number - 1)?;
    let column = numbers.next().flatten().unwrap_or(0);
    let start =
        line.floor_char_boundary(column.saturating_sub(SHOWN * 2 / 3).min(line.len().saturating_sub(SHOWN)));
    Some(format!(" at line {number} ({})", text::excerpt(&line[start..], SHOWN)))
}

/// Describes the last value that the script received, because misjudging a result's structure is the most
/// common mistake in scripts.
fn last_value(value: Option<&Json>) -> String {
    let describe = |value: &Json| {
        let shape = schema::outline(
            &schema::infer(&JsonSample::parse(value.text(), 16)?, schema::ArrayLengths::Shown),
            300,
        );
        Some(format!(" Its last call gave {shape}: {}", text::excerpt(value.text(), 160)))
    };
    value.filter(|value| value.text().len() <= limits::QUEUE_BYTES).and_then(describe).unwrap_or_default()
}

/// Describes which writes of a stored `script` completed, and how to resume the script.
pub fn describe(script: &Run, steps: &[Run]) -> String {
    describe_with(&ScriptProgress::new(script, steps), RESUME_INTRO)
}

fn describe_with(ScriptProgress { key, writes }: &ScriptProgress, resume_intro: &str) -> String {
    if writes.is_empty() {
        return "It changed nothing.".into();
    }
    let is_unknown = writes.iter().any(|(_, state)| matches!(state, RunState::Unknown | RunState::Running));
    let warning = if is_unknown {
        " One that may have run stops the script again: check it, and have the code skip it."
    } else {
        ""
    };
    format!("{}{}{warning}", list(writes), resume_with(key, resume_intro))
}

fn resume_with(key: &str, resume_intro: &str) -> String {
    format!(
        "{resume_intro}, send the whole script again, mended if need be, with \"idempotency_key\": {}. \
         A call with the same arguments as a completed one gives its first result, and does not run again.",
        text::printable_json(&key)
    )
}

/// Lists a script's writes, under one heading for each state.
fn list(writes: &[(String, RunState)]) -> String {
    let headings: [(&[RunState], _); 5] = [
        (&[RunState::Done], "Writes that completed"),
        (&[RunState::Failed], "Writes that failed"),
        (&[RunState::Unknown, RunState::Running], "Writes that may or may not have run"),
        (&RunState::UNSENT, "Writes that are about to run"),
        (&[RunState::Cancelled], "Writes that did not run"),
    ];
    let section = |(states, heading): (&[RunState], _)| {
        let calls: Vec<_> =
            writes.iter().filter(|(_, state)| states.contains(state)).map(|(call, _)| call).collect();
        (!calls.is_empty()).then(|| format!("{heading} ({}):\n{}", calls.len(), bullets(&calls)))
    };
    headings.into_iter().filter_map(section).collect()
}

fn bullets(calls: &[&String]) -> String {
    let hidden = calls.len().saturating_sub(WRITES_SHOWN);
    let earlier = (hidden > 0).then(|| format!("- {hidden} earlier ones\n"));
    earlier.into_iter().chain(calls[hidden..].iter().map(|call| format!("- {call}\n"))).collect()
}
