//! The offer of `toolsift install` to index a host's skills.

use std::{io::IsTerminal, sync::Arc};

use anyhow::Result;
use toolsift_core::{router::Router, search::Wait};
use toolsift_install::{HostSkills, Installation};
use toolsift_util::text;

use super::summary::name_list;
use crate::commands::{
    GlobalOptions,
    output::{confirm, say, with_progress},
};

/// Says what skills the host has, and indexes them if the user agrees or `is_wanted` is true.
pub async fn offer(installation: &Installation, is_wanted: bool, options: &GlobalOptions) -> Result<()> {
    let host = installation.host;
    let Some(skills) = installation.skills()? else {
        if is_wanted {
            say(format!("{host} has no skills that toolsift does not index already."))?;
        }
        return Ok(());
    };
    let HostSkills { folders, count, over_budget, restricted, .. } = &skills;
    let folders: Vec<_> = folders.iter().map(|folder| folder.display().to_string()).collect();
    say(format!("{host} has {} in {}.", text::count(*count, "skill"), folders.join(" and ")))?;
    say(match over_budget.zip(host.skills.and_then(|skills| skills.budget)) {
        Some((0, _)) => "They fit in its budget for their descriptions.".into(),
        Some((over, budget)) => format!(
            "About {over} of them exceed its budget for their descriptions, which is {} characters at {}.",
            budget.characters, budget.basis
        ),
        None => "It has no known budget for their descriptions.".into(),
    })?;
    let question = "Let toolsift search them too? None is moved or edited.";
    if !(is_wanted || (std::io::stdin().is_terminal() && confirm(question)?)) {
        return Ok(say(format!(
            "To let toolsift search them too, run `toolsift install {host} --index-skills`."
        ))?);
    }
    skills.index()?;
    say(format!("Added the folders to {}.", skills.config().display()))?;
    if !restricted.is_empty() {
        say(format!("Denied there, because {host} restricts them: {}.", name_list(restricted)))?;
    }
    let options = GlobalOptions {
        config: Some(skills.config().into()),
        store: options.store.clone(),
        ..Default::default()
    };
    let embed = async |router: &Arc<Router>| {
        let index = router.searcher.index_for(&router.servers.catalog().skills_or_none());
        with_progress(router, index.ready(Wait::ForFullIndex)).await;
        Ok(())
    };
    options.with_router(embed).await
}
