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
    output::{ask, prompt, say},
};

/// There is no flag that answers for the user: a model could be told to pass it.
pub fn run(router: &Router, source: &GlobalOptions) -> Result<ExitCode> {
    if !std::io::stdin().is_terminal() {
        bail_usage!("approving needs a person: run `toolsift approve` in a terminal");
    }
    let approvals = &router.approvals;
    let changes = approvals.changed_tools()?;
    let is_wanted = |call: &WaitingCall| source.config.is_none() || approvals.is_own(call);
    let (calls, others): (Vec<_>, Vec<_>) = approvals.waiting()?.into_iter().partition(is_wanted);
    if calls.is_empty() && changes.is_empty() {
        say("Nothing is waiting for approval.")?;
    }
    if !others.is_empty() {
        say(format!("Left out: {} under another config.", text::count(others.len(), "call")))?;
    }
    let (mut shown, mut declined) = (HashSet::new(), HashSet::new());
    for call in calls.iter().rev() {
        let (card, is_in_script) = (&call.card, !call.card.code.is_empty());
        // A no ends most scripts, which takes a moment.
        if is_in_script && call.run.is_held() && declined.contains(&call.group()) {
            continue;
        }
        // An earlier answer may have covered it.
        let Some(arguments) = approvals.arguments(call)? else { continue };
        let who =
            Some(&call.run.owner).filter(|who| !who.is_empty()).map(|who| format!(", asked for by {who}"));
        let script = is_in_script.then(|| format!(", in the script {}", card.script_key));
        let heading = [Some(card.label.clone()), who, script].into_iter().flatten().collect::<String>();
        let origin = card.origin.as_ref().map(|origin| format!("\nFrom {origin}")).unwrap_or_default();
        say(format!("\n{}{origin}\n{arguments}", text::one_line(&heading)))?;
        card.holds_secret.then(|| say(HOLDS_SECRET)).transpose()?;
        let count = approvals.waiting()?.iter().filter(|other| other.group() == call.group()).count();
        if is_in_script && shown.insert(call.group()) {
            say(format!(
                "This script has {} waiting:\n| {}",
                text::count(count, "such call"),
                card.code.replace('\n', "\n| ")
            ))?;
        } else if !is_in_script && count > 1 {
            say(format!(
                "{count} equal calls are waiting. Yes runs one of them; a longer answer runs all {count}."
            ))?;
        }
        let Some(answer) = read_answer(card)? else { return Ok(ExitCode::SUCCESS) };
        declined.extend(matches!(answer, Decision::Decline(_)).then(|| call.group()));
        let effect = approvals.answer(call, &answer, ApprovalChannel::Terminal)?;
        let next = if effect == DecisionEffect::Runs { "It runs now." } else { "Have the call made again." };
        say(match (effect, answer) {
            (DecisionEffect::TooLate, _) => "That request has ended meanwhile.".into(),
            (_, Decision::Decline(_)) => "Declined.".into(),
            (DecisionEffect::Stored, Decision::Approve(ApprovalScope::Once)) => {
                format!("Approved for {}. {next}", approvals.timeout())
            }
            (_, Decision::Approve(ApprovalScope::Once)) => format!("Approved. {next}"),
            (_, Decision::Approve(extent)) => {
                format!("Approved {}. {next} `toolsift approvals` can take that back.", extent.name())
            }
        })?;
    }
    for tool in changes.iter() {
        let (name, difference) = (&tool.name, tool.difference.join("\n  "));
        if ask(&format!("\n{name} has changed:\n  {difference}\nAccept the change?"))? {
            approvals.accept(tool)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// The word that gives it, of which the first letter is enough, and what it means.
fn choice(extent: ApprovalScope) -> (&'static str, &'static str) {
    match extent {
        ApprovalScope::Once => ("yes", "this call, once"),
        ApprovalScope::TenMinutes => ("ten", "any call of this tool for ten minutes"),
        ApprovalScope::Script => ("script", "any call in this script of"),
        ApprovalScope::Always => ("always", "any call of this tool, until it changes"),
    }
}

/// None at the end of the input.
fn read_answer(card: &ApprovalCard) -> Result<Option<Decision>> {
    for extent in ApprovalScope::offered(card) {
        let (word, meaning) = choice(extent);
        let tools = if extent == ApprovalScope::Script { card.script_tools() } else { String::new() };
        say(format!("  {}  {word}: {meaning} {tools}", &word[..1]).trim_end())?;
    }
    say("  n  no, or `n REASON` to tell the model why")?;
    let letters: String =
        ApprovalScope::offered(card).map(|extent| format!("{}/", &choice(extent).0[..1])).collect();
    while let Some(line) = prompt(&format!("Allow it? [{letters}N]"))? {
        let (first, reason) =
            line.split_once(|c: char| c.is_whitespace() || ",:，：".contains(c)).unwrap_or((&line, ""));
        let means = |word: &str| [word, &word[..1]].iter().any(|form| first.eq_ignore_ascii_case(form));
        if line.is_empty() || means("no") {
            return Ok(Some(Decision::decline(reason)));
        }
        // "a bad idea" is not "always".
        match ApprovalScope::offered(card).find(|extent| means(choice(*extent).0) && reason.is_empty()) {
            Some(extent) => return Ok(Some(Decision::Approve(extent))),
            None => say("Type one of the letters. A reason goes after n.")?,
        }
    }
    Ok(None)
}
