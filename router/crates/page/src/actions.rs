//! The actions behind the page's buttons. Each action returns a one-line message for the user.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use axum::{
    Json,
    extract::State,
    http::{HeaderMap, StatusCode},
};
use serde::Deserialize;
use toolsift_config::{JsoncFile, is_toml};
use toolsift_core::{
    approvals::{ApprovalChannel, ApprovalScope, Decision, DecisionEffect},
    catalog::{Catalog, Server, Tool},
};
use toolsift_upstream::Observer;
use toolsift_util::{files, text};

use super::{
    Page, approvals, tools,
    view::{Params, View},
};

/// How long an action that edits the config waits for the reload, so that the next screen shows the edit.
const RELOAD_WAIT: Duration = Duration::from_secs(2);
/// How long a server has to answer when the user presses "Check".
const CHECK_TIMEOUT: Duration = Duration::from_secs(10);

/// The fields of a submitted form, which `page.js` posts to `/act` as JSON.
#[derive(Deserialize)]
pub struct ActionForm {
    action: Action,
    /// The id or the name of what the action applies to: a call, a change, a standing approval, a server, a
    /// tool, or the host whose agent writes phrasings.
    subject: String,
    /// The value of the button that was pressed.
    #[serde(default)]
    choice: String,
    /// The form's free text: the reason for declining a call, or the request that a tool is marked for.
    #[serde(default)]
    text: String,
}

#[derive(Deserialize, Clone, Copy)]
#[serde(rename_all = "kebab-case")]
enum Action {
    Answer,
    Accept,
    Revoke,
    Teach,
    SwitchServer,
    SwitchTool,
    MarkReadOnly,
    Check,
    LogIn,
    LogOut,
    Enrich,
    StopEnriching,
}

/// Handles `/act`. A failed action returns status 409 with the error as text.
pub async fn perform(
    State(page): State<Arc<Page>>,
    headers: HeaderMap,
    Json(form): Json<ActionForm>,
) -> (StatusCode, String) {
    match page.act(form, View::new(Params::new(), &headers)).await {
        Ok(message) => (StatusCode::OK, message.into()),
        Err(error) => (StatusCode::CONFLICT, page.masked(&format!("{error:#}"))),
    }
}

/// The message that tells the user what an action did.
type Message = Result<&'static str>;

impl Page {
    async fn act(self: &Arc<Self>, form: ActionForm, view: View) -> Message {
        let catalog = self.router.servers.catalog();
        let mut changes = self.router.servers.changes();
        let server =
            || catalog.server(&form.subject).context(view.t("There is no such server.", "没有这个服务器。"));
        let work: fn(&Self, &ActionForm, &View) -> Message = match form.action {
            Action::Answer => Self::answer,
            Action::Accept => Self::accept,
            Action::Revoke => Self::revoke,
            Action::Teach => Self::teach,
            Action::SwitchServer => Self::switch_server,
            Action::SwitchTool => Self::switch_tool,
            Action::MarkReadOnly => Self::mark_read_only,
            Action::Check => return self.check(server()?).await.map(|()| view.t("It works.", "运行正常。")),
            Action::Enrich => {
                return self.blocking(move |page| page.start_enriching(&form.subject, &view)).await;
            }
            Action::StopEnriching => return Ok(self.stop_enriching(&view)),
            Action::LogIn => return self.begin_login(server()?.clone()).await.map(|()| ""),
            Action::LogOut => return self.log_out(server()?).map(|()| view.t("Logged out.", "已退出登录。")),
        };
        let edits = matches!(form.action, Action::SwitchServer | Action::SwitchTool | Action::MarkReadOnly);
        let message = self.blocking(move |page| work(page, &form, &view)).await?;
        if edits {
            let _ = tokio::time::timeout(RELOAD_WAIT, changes.recv()).await;
        }
        Ok(message)
    }

    /// Checks that a server answers. A timeout is stored as the server's latest failure.
    pub(super) async fn check(&self, server: &Server) -> Result<()> {
        let upstream = self.router.servers.upstream(server).context("nothing runs for a saved catalog")?;
        let reason = match tokio::time::timeout(CHECK_TIMEOUT, upstream.check(&self.router.local)).await {
            Ok(checked) => return checked.map_err(|failure| anyhow!("{}: {}", server.name, failure.0)),
            Err(_) => format!("it has not answered within {} s", CHECK_TIMEOUT.as_secs()),
        };
        let servers = self.router.servers.clone();
        let error = anyhow!("{}: {reason}", server.name);
        tokio::task::spawn_blocking(move || servers.failed(&upstream, &reason, SystemTime::now())).await?;
        Err(error)
    }

    fn answer(&self, form: &ActionForm, view: &View) -> Message {
        let ended = view.t("That request has ended.", "该请求已结束。");
        let call = approvals::find_waiting(&self.router, &form.subject)?.context(ended)?;
        let answer = match form.choice.as_str() {
            "no" => Decision::decline(&form.text),
            extent => Decision::Approve(
                ApprovalScope::named(extent, &call.card).context("this answer is not offered")?,
            ),
        };
        Ok(match (self.router.approvals.answer(&call, &answer, ApprovalChannel::Page)?, answer) {
            (DecisionEffect::TooLate, _) => bail!(ended),
            (DecisionEffect::Declined, _) => view.t("Declined.", "已拒绝。"),
            (DecisionEffect::Stored, _) => {
                view.t("Approved. Have the call made again.", "已批准。请让模型重新发起调用。")
            }
            (_, Decision::Approve(ApprovalScope::Script)) => view.t(
                "Approved. The script's named tools now run with any arguments.",
                "已批准。此脚本中列出的工具现在可以用任意参数执行。",
            ),
            (_, Decision::Approve(extent)) if extent != ApprovalScope::Once => view.t(
                "Approved. This tool now runs with any arguments.",
                "已批准。此工具现在可以用任意参数执行。",
            ),
            _ => view.t("Approved. It runs now.", "已批准，正在执行。"),
        })
    }

    fn accept(&self, form: &ActionForm, view: &View) -> Message {
        let changes = self.router.approvals.changed_tools()?;
        let change = changes.iter().find(|change| change.id == form.subject);
        let change = change.context(view.t("That change no longer waits.", "该变更已不在等待中。"))?;
        self.router.approvals.accept(change)?;
        Ok(view.t("Accepted.", "已接受。"))
    }

    fn revoke(&self, form: &ActionForm, view: &View) -> Message {
        for grant in self.router.approvals.standing()?.iter().filter(|grant| grant.id == form.subject) {
            self.router.approvals.revoke(grant, ApprovalChannel::Page)?;
        }
        Ok(view.t("Taken back.", "已撤销。"))
    }

    /// Marks a tool as the right one for the form's query, or forgets that the tool answers the query.
    fn teach(&self, form: &ActionForm, view: &View) -> Message {
        let catalog = self.router.servers.catalog();
        let tool = match catalog.matching(&form.subject)[..] {
            [tool] if !form.text.trim().is_empty() => tool,
            _ => bail!(unknown_tool(&catalog, &form.subject, view)),
        };
        if form.choice == "forget" {
            self.router.searcher.forget(tool.id(), &form.text)?;
            return Ok(view.t("Forgotten.", "已忘记。"));
        }
        self.router.searcher.mark(tool.id(), &form.text)?;
        Ok(view.t("Marked. This tool is now first for this request.", "已标记。此工具现在是该请求的首选。"))
    }

    fn switch_server(&self, form: &ActionForm, view: &View) -> Message {
        self.edit(view, |file| file.switch_server(&form.subject, form.choice == "on"))
    }

    fn switch_tool(&self, form: &ActionForm, view: &View) -> Message {
        let catalog = self.router.servers.catalog();
        let tool = find_tool(&catalog, &form.subject, view)?;
        if form.choice != "on" {
            return self.edit(view, |file| file.deny(&tool.id().to_string()));
        }
        let rules = tools::own_rules(&catalog, tool).context(tools::off_by_rule(view))?;
        self.edit(view, |file| rules.iter().try_for_each(|rule| file.stop_denying(rule)))
    }

    fn mark_read_only(&self, form: &ActionForm, view: &View) -> Message {
        let catalog = self.router.servers.catalog();
        let tool = find_tool(&catalog, &form.subject, view)?.id().to_string();
        self.edit(view, |file| {
            if form.choice == "on" { file.mark_read_only(&tool) } else { file.unmark_read_only(&tool) }
        })
    }

    /// Applies `change` to the config file, and saves the file if the result is a valid config.
    fn edit(&self, view: &View, change: impl FnOnce(&mut JsoncFile) -> Result<()>) -> Message {
        let _lock = self.editing.lock();
        let path =
            self.router.servers.config_path().context(view.t("There is no config.", "没有配置文件。"))?;
        ensure!(!is_toml(&path), view.t("The page cannot edit a TOML config.", "本页无法修改 TOML 配置。"));
        files::replace(
            &path,
            JsoncFile::read_and_edit(&path, &self.router.servers.environment(), change)?.0,
        )?;
        Ok(view.t("Saved in the config.", "已保存到配置文件。"))
    }
}

/// Finds a tool by name, even if the config's rules hide the tool.
fn find_tool<'a>(catalog: &'a Catalog, name: &str, view: &View) -> Result<&'a Arc<Tool>> {
    let tool = catalog.get(name).or_else(|| catalog.withheld(name).map(|(_, tool)| tool));
    tool.with_context(|| unknown_tool(catalog, name, view))
}

fn unknown_tool(catalog: &Catalog, name: &str, view: &View) -> String {
    let shown = text::excerpt(name, 100);
    let mut hint = catalog.nearest_names(name).join(", ");
    if !hint.is_empty() {
        hint.insert_str(0, view.t(" Nearest: ", "最接近的："));
    }
    view.t(format!("No one tool is called {shown}.{hint}"), format!("找不到唯一名为 {shown} 的工具。{hint}"))
}
