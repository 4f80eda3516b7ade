//! `toolsift approve`, which asks the user in a terminal about waiting calls and changed tools.

use std::{collections::HashSet, io::IsTerminal, process::ExitCode};

use anyhow::Result;
use toolsift_core::{
    approvals::{
        ApprovalCard, ApprovalChannel, ApprovalScope, Decision, DecisionEffect, HOLDS_SECRET, WaitingCall,
    },
    router::Router,
};
use toolsift_util::text;

use super::{
    GlobalOptions,
    output::{confirm, prompt, say},
};

/// Asks the user about each waiting call, and then about each changed tool. No flag answers for the user,
/// because a model could be told to pass that flag.
pub fn run(router: &Router, options: &GlobalOptions) -> Result<ExitCode> {
    if !std::io::stdin().is_terminal() {
        bail_usage!("approving needs a person: run `toolsift approve` in a terminal");
    }
    let approvals = &router.approvals;
    let changes = approvals.changed_tools()?;
    let is_wanted = |call: &WaitingCall| options.config.is_none() || approvals.is_own(call);
    let (calls, others): (Vec<_>, Vec<_>) = approvals.waiting()?.into_iter().partition(is_wanted);
    if calls.is_empty() && changes.is_empty() {
        say("Nothing is waiting for approval.")?;
    }
    if !others.is_empty() {
        say(format!("Left out: {} under another config.", text::count(others.len(), "call")))?;
    }
    let mut shown_scripts = HashSet::new();
    let mut declined = HashSet::new();
    for call in calls.iter().rev() {
        let card = &call.card;
        let is_in_script = !card.code.is_empty();
        // Declining a call ends most scripts, but the script's other calls take a moment to disappear.
        if is_in_script && call.run.is_held() && declined.contains(&call.group()) {
            continue;
        }
        // The call may no longer be waiting, if an earlier answer covered it.
        let Some(arguments) = approvals.arguments(call)? else { continue };
        say(format!("\n{}\n{arguments}", heading(call)))?;
        if card.holds_secret {
            say(HOLDS_SECRET)?;
        }
        let count = approvals.waiting()?.iter().filter(|other| other.group() == call.group()).count();
        if is_in_script && shown_scripts.insert(call.group()) {
            let code = card.code.replace('\n', "\n| ");
            say(format!("This script has {} waiting:\n| {code}", text::count(count, "such call")))?;
        } else if !is_in_script && count > 1 {
            say(format!(
                "{count} equal calls are waiting. Yes runs one of them; a longer answer runs all {count}."
            ))?;
        }
        let Some(answer) = read_answer(card)? else { return Ok(ExitCode::SUCCESS) };
        if matches!(answer, Decision::Decline(_)) {
            declined.insert(call.group());
        }
        let effect = approvals.answer(call, &answer, ApprovalChannel::Terminal)?;
        let next = if effect == DecisionEffect::Runs { "It runs now." } else { "Have the call made again." };
        say(match (effect, answer) {
            (DecisionEffect::TooLate, _) => "That request has ended meanwhile.".into(),
            (_, Decision::Decline(_)) => "Declined.".into(),
            (DecisionEffect::Stored, Decision::Approve(ApprovalScope::Once)) => {
                format!("Approved for {}. {next}", approvals.timeout())
            }
            (_, Decision::Approve(ApprovalScope::Once)) => format!("Approved. {next}"),
            (_, Decision::Approve(scope)) => {
                format!("Approved {}. {next} `toolsift approvals` can take that back.", scope.name())
            }
        })?;
    }
    for tool in changes.iter() {
        let difference = tool.difference.join("\n  ");
        if confirm(&format!("\n{} has changed:\n  {difference}\nAccept the change?", tool.name))? {
            approvals.accept(tool)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Describes a waiting call: its tool, its caller, its script, and the host and folder that it comes from.
fn heading(WaitingCall { run, card }: &WaitingCall) -> String {
    let mut heading = card.label.clone();
    if !run.owner.is_empty() {
        heading += &format!(", asked for by {}", run.owner);
    }
    if !card.code.is_empty() {
        heading += &format!(", in the script {}", card.script_key);
    }
    let origin = card.origin.as_ref().map(|origin| format!("\nFrom {origin}")).unwrap_or_default();
    text::one_line(&heading) + &origin
}

/// Returns the word that the user types to choose an approval's scope, and a description of the scope.
/// Typing the word's first letter is enough.
fn choice(scope: ApprovalScope) -> (&'static str, &'static str) {
    match scope {
        ApprovalScope::Once => ("yes", "this call, once"),
        ApprovalScope::TenMinutes => ("ten", "any call of this tool for ten minutes"),
        ApprovalScope::Script => ("script", "any call in this script of"),
        ApprovalScope::Always => ("always", "any call of this tool, until it changes"),
    }
}

/// Shows the choices for a waiting call, and reads the user's decision. Returns `None` at the end of the input.
fn read_answer(card: &ApprovalCard) -> Result<Option<Decision>> {
    for scope in ApprovalScope::offered(card) {
        let (word, meaning) = choice(scope);
        let tools = if scope == ApprovalScope::Script { card.script_tools() } else { String::new() };
        say(format!("  {}  {word}: {meaning} {tools}", &word[..1]).trim_end())?;
    }
    say("  n  no, or `n REASON` to tell the model why")?;
    let letters: String =
        ApprovalScope::offered(card).map(|scope| format!("{}/", &choice(scope).0[..1])).collect();
    while let Some(line) = prompt(&format!("Allow it? [{letters}N]"))? {
        let (first, reason) =
            line.split_once(|c: char| c.is_whitespace() || ",:，：".contains(c)).unwrap_or((&line, ""));
        let means = |word: &str| [word, &word[..1]].iter().any(|form| first.eq_ignore_ascii_case(form));
        if line.is_empty() || means("no") {
            return Ok(Some(Decision::decline(reason)));
        }
        // An approval must be the whole line, so that the reply "a bad idea" is not taken for "always".
        match ApprovalScope::offered(card).find(|scope| means(choice(*scope).0) && reason.is_empty()) {
            Some(scope) => return Ok(Some(Decision::Approve(scope))),
            None => say("Type one of the letters. A reason goes after n.")?,
        }
    }
    Ok(None)
}
