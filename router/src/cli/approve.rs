use std::{io::IsTerminal, process::ExitCode};

use anyhow::{Result, anyhow};

use super::{
    output::{ask, say},
    usage,
};
use crate::{base::text, router::Router, store::ApprovalState};

/// There is no flag that answers for the user: a model could be told to pass it.
pub fn run(router: &Router) -> Result<ExitCode> {
    if !std::io::stdin().is_terminal() {
        return Err(usage(anyhow!("approving needs a person: run `toolsift approve` in a terminal")));
    }
    let (store, life) = (&router.store, router.catalog().settings.approval_timeout);
    let (calls, changes) = (store.waiting_approvals()?, router.changed_tools()?);
    if calls.is_empty() && changes.is_empty() {
        say("Nothing is waiting for approval.")?;
    }
    for call in calls {
        let who = if call.who.is_empty() {
            String::new()
        } else {
            format!(", asked for by {}", text::one_line(&call.who))
        };
        let agreed = ask(&format!("\n{}{who}\n{}\nAllow this call, once?", call.name, call.arguments))?;
        if !store.take_approval(&call.fingerprint, &ApprovalState::Waiting)? {
            say("That request has expired meanwhile.")?;
        } else if agreed {
            store.put_approval(&call, &ApprovalState::Approved, life.0.as_millis() as i64)?;
            say(format!("Approved for {life}. Have the call made again."))?;
        }
    }
    for change in changes {
        if ask(&format!(
            "\n{} has changed:\n  {}\nAccept the change?",
            change.name(),
            change.difference(router)?.join("\n  ")
        ))? {
            change.accept(router)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
