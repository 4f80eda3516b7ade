use std::{collections::HashSet, io::IsTerminal, process::ExitCode};

use anyhow::Result;

use super::{
    GlobalOptions,
    output::{ask, prompt, say},
};
use crate::{
    approvals::{Answer, Extent, HOLDS_SECRET, Place},
    base::text,
    router::Router,
    store::Approval,
};

/// There is no flag that answers for the user: a model could be told to pass it.
pub fn run(router: &Router, source: &GlobalOptions) -> Result<ExitCode> {
    if !std::io::stdin().is_terminal() {
        bail_usage!("approving needs a person: run `toolsift approve` in a terminal");
    }
    let approvals = &router.approvals;
    let changes = approvals.changed_tools()?;
    let is_wanted = |call: &Approval| source.config.is_none() || approvals.is_own(call);
    let (calls, others): (Vec<_>, Vec<_>) = approvals.waiting()?.into_iter().partition(is_wanted);
    if calls.is_empty() && changes.is_empty() {
        say("Nothing is waiting for approval.")?;
    }
    if !others.is_empty() {
        say(format!("Left out: {} under another config.", text::count(others.len(), "call")))?;
    }
    let (mut shown, mut declined) = (HashSet::new(), HashSet::new());
    for call in calls.iter() {
        // A no ends most scripts, which takes a moment.
        if !call.job.is_empty() && declined.contains(call.group()) {
            continue;
        }
        // An earlier answer may have covered it.
        let Some(arguments) = approvals.arguments(call, usize::MAX)? else { continue };
        let who = Some(&call.who).filter(|who| !who.is_empty()).map(|who| format!(", asked for by {who}"));
        let script =
            call.details.for_script.as_ref().map(|grant| format!(", in the script {}", grant.script_key));
        let heading = [Some(call.label()), who, script].into_iter().flatten().collect::<String>();
        let origin =
            call.details.origin.as_ref().map(|origin| format!("\nFrom {origin}")).unwrap_or_default();
        say(format!("\n{}{origin}\n{arguments}", text::one_line(&heading)))?;
        call.details.holds_secret.then(|| say(HOLDS_SECRET)).transpose()?;
        if !call.details.code.is_empty() && shown.insert(call.group()) {
            let count =
                text::count(calls.iter().filter(|other| other.group() == call.group()).count(), "such call");
            say(format!("This script has {count} waiting:\n| {}", call.details.code.replace('\n', "\n| ")))?;
        }
        let Some(answer) = read_answer(call)? else { return Ok(ExitCode::SUCCESS) };
        declined.extend(matches!(answer, Answer::No(_)).then(|| call.group()));
        let next = if call.job.is_empty() { "Have the call made again." } else { "It runs now." };
        say(match (approvals.answer(call, &answer, Place::Terminal)?, answer) {
            (false, _) => "That request has ended meanwhile.".into(),
            (true, Answer::No(_)) => "Declined.".into(),
            (true, Answer::Yes(Extent::Once)) if call.job.is_empty() => {
                format!("Approved for {}. {next}", approvals.timeout())
            }
            (true, Answer::Yes(Extent::Once)) => format!("Approved. {next}"),
            (true, Answer::Yes(extent)) => {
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
fn choice(extent: Extent) -> (&'static str, &'static str) {
    match extent {
        Extent::Once => ("yes", "this call, once"),
        Extent::TenMinutes => ("ten", "any call of this tool for ten minutes"),
        Extent::Script => ("script", "any call of this tool in this script"),
        Extent::Always => ("always", "any call of this tool, until it changes"),
    }
}

/// None at the end of the input.
fn read_answer(call: &Approval) -> Result<Option<Answer>> {
    for (word, meaning) in Extent::offered(call).map(choice) {
        say(format!("  {}  {word}: {meaning}", &word[..1]))?;
    }
    say("  n  no, or `n REASON` to tell the model why")?;
    let letters: String =
        Extent::offered(call).map(|extent| format!("{}/", &choice(extent).0[..1])).collect();
    while let Some(line) = prompt(&format!("Allow it? [{letters}N]"))? {
        let (first, reason) =
            line.split_once(|c: char| c.is_whitespace() || ",:，：".contains(c)).unwrap_or((&line, ""));
        let means = |word: &str| [word, &word[..1]].iter().any(|form| first.eq_ignore_ascii_case(form));
        if line.is_empty() || means("no") {
            return Ok(Some(Answer::No(reason.into())));
        }
        // "a bad idea" is not "always".
        match Extent::offered(call).find(|extent| means(choice(*extent).0) && reason.is_empty()) {
            Some(extent) => return Ok(Some(Answer::Yes(extent))),
            None => say("Type one of the letters. A reason goes after n.")?,
        }
    }
    Ok(None)
}
