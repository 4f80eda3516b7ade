use std::{io::IsTerminal, process::ExitCode};

use anyhow::Result;

use super::output::{ask, say};
use crate::{base::text, router::Router};

/// There is no flag that answers for the user: a model could be told to pass it.
pub async fn run(router: &Router) -> Result<ExitCode> {
    if !std::io::stdin().is_terminal() {
        bail_usage!("approving needs a person: run `toolsift approve` in a terminal");
    }
    let approvals = &router.approvals;
    let (calls, changes) = (approvals.waiting().await?, approvals.changed_tools()?);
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
        if !approvals.answer(call, agreed).await? {
            say("That request has expired meanwhile.")?;
        } else if agreed {
            say(format!("Approved for {}. Have the call made again.", approvals.timeout()))?;
        }
    }
    for tool in changes {
        let (name, difference) = (&tool.name, tool.difference.join("\n  "));
        if ask(&format!("\n{name} has changed:\n  {difference}\nAccept the change?"))? {
            approvals.accept(&tool)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
