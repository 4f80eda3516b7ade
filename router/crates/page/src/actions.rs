//! What the page's buttons do. Each answers with a line for the user.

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
use toolsift_config::Editable;
use toolsift_core::{
    approvals::{Answer, Effect, Extent, Place},
    catalog::{Catalog, Server, Tool},
};
use toolsift_upstream::Observer;
use toolsift_util::{files, text};

use super::{
    Page, tools,
    view::{Params, View},
};

/// How long an edit's answer waits for it to be in force.
const RELOAD_WAIT: Duration = Duration::from_secs(2);
const CHECK_TIME: Duration = Duration::from_secs(10);

#[derive(Deserialize)]
pub struct Form {
    action: Action,
    subject: String,
    /// The button that was pressed.
    #[serde(default)]
    choice: String,
    /// A reason, or a query.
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
}

pub async fn perform(
    State(page): State<Arc<Page>>,
    headers: HeaderMap,
    Json(form): Json<Form>,
) -> (StatusCode, String) {
    match page.act(form, View::new(Params::new(), &headers)).await {
        Ok(said) => (StatusCode::OK, said.into()),
        Err(error) => (StatusCode::CONFLICT, page.masked(&format!("{error:#}"))),
    }
}

type Said = Result<&'static str>;

impl Page {
    async fn act(self: &Arc<Self>, form: Form, view: View) -> Said {
        let (catalog, mut changes) = (self.router.servers.catalog(), self.router.servers.changes());
        let server =
            || catalog.server(&form.subject).context(view.t("There is no such server.", "没有这个服务器。"));
        let work: fn(&Self, &Form, &View) -> Said = match form.action {
            Action::Answer => Self::answer,
            Action::Accept => Self::accept,
            Action::Revoke => Self::revoke,
            Action::Teach => Self::teach,
            Action::SwitchServer => Self::switch_server,
            Action::SwitchTool => Self::switch_tool,
            Action::MarkReadOnly => Self::mark_read_only,
            Action::Check => return self.check(server()?).await.map(|()| view.t("It works.", "运行正常。")),
            Action::LogIn => return self.begin_login(server()?.clone()).await.map(|()| ""),
            Action::LogOut => return self.log_out(server()?).map(|()| view.t("Logged out.", "已退出登录。")),
        };
        let edits = matches!(form.action, Action::SwitchServer | Action::SwitchTool | Action::MarkReadOnly);
        let said = self.blocking(move |page| work(page, &form, &view)).await?;
        if edits {
            let _ = tokio::time::timeout(RELOAD_WAIT, changes.recv()).await;
        }
        Ok(said)
    }

    pub(super) async fn check(&self, server: &Server) -> Result<()> {
        let upstream = self.router.servers.upstream(server).context("nothing runs for a saved catalog")?;
        let reason = match tokio::time::timeout(CHECK_TIME, upstream.check(&self.router.local)).await {
            Ok(checked) => return checked.map_err(|failure| anyhow!("{}: {}", server.name, failure.0)),
            Err(_) => format!("it has not answered within {} s", CHECK_TIME.as_secs()),
        };
        let (servers, noted) = (self.router.servers.clone(), reason.clone());
        tokio::task::spawn_blocking(move || servers.failed(&upstream, &noted, SystemTime::now())).await?;
        bail!("{}: {reason}", server.name)
    }

    fn answer(&self, form: &Form, view: &View) -> Said {
        let (approvals, ended) =
            (&self.router.approvals, view.t("That request has ended.", "该请求已结束。"));
        let call = approvals.waiting()?.into_iter().find(|call| call.id() == form.subject).context(ended)?;
        let answer = match form.choice.as_str() {
            "no" => Answer::no(&form.text),
            extent => Answer::Yes(Extent::named(extent, &call.card).context("this answer is not offered")?),
        };
        Ok(match (approvals.answer(&call, &answer, Place::Page)?, answer) {
            (Effect::TooLate, _) => bail!(ended),
            (Effect::Declined, _) => view.t("Declined.", "已拒绝。"),
            (Effect::Stored, _) => {
                view.t("Approved. Have the call made again.", "已批准。请让模型重新发起调用。")
            }
            (_, Answer::Yes(Extent::Script)) => view.t(
                "Approved. The script's named tools now run with any arguments.",
                "已批准。此脚本中列出的工具现在可以用任意参数执行。",
            ),
            (_, Answer::Yes(extent)) if extent != Extent::Once => view.t(
                "Approved. This tool now runs with any arguments.",
                "已批准。此工具现在可以用任意参数执行。",
            ),
            _ => view.t("Approved. It runs now.", "已批准，正在执行。"),
        })
    }

    fn accept(&self, form: &Form, view: &View) -> Said {
        let changes = self.router.approvals.changed_tools()?;
        let change = changes.iter().find(|change| change.id == form.subject);
        self.router
            .approvals
            .accept(change.context(view.t("That change no longer waits.", "该变更已不在等待中。"))?)?;
        Ok(view.t("Accepted.", "已接受。"))
    }

    fn revoke(&self, form: &Form, view: &View) -> Said {
        for grant in self.router.approvals.standing()?.iter().filter(|grant| grant.id == form.subject) {
            self.router.approvals.revoke(grant, Place::Page)?;
        }
        Ok(view.t("Taken back.", "已撤销。"))
    }

    fn teach(&self, form: &Form, view: &View) -> Said {
        let (catalog, is_right) = (self.router.servers.catalog(), form.choice != "forget");
        let tool = match catalog.matching(&form.subject)[..] {
            [tool] if !form.text.trim().is_empty() => tool,
            _ => bail!(unknown_tool(&catalog, &form.subject, view)),
        };
        self.router.searcher.teach(tool.id(), &form.text, is_right)?;
        Ok(if is_right { view.t("Learned.", "已学习。") } else { view.t("Forgotten.", "已忘记。") })
    }

    fn switch_server(&self, form: &Form, view: &View) -> Said {
        self.edit(view, |file| file.switch_server(&form.subject, form.choice == "on"))
    }

    fn switch_tool(&self, form: &Form, view: &View) -> Said {
        let catalog = self.router.servers.catalog();
        let tool = find_tool(&catalog, &form.subject, view)?;
        if form.choice != "on" {
            return self.edit(view, |file| file.deny(&tool.id().to_string()));
        }
        let rules = tools::own_rules(&catalog, tool).context(tools::off_by_rule(view))?;
        self.edit(view, |file| rules.iter().try_for_each(|rule| file.stop_denying(rule)))
    }

    fn mark_read_only(&self, form: &Form, view: &View) -> Said {
        let catalog = self.router.servers.catalog();
        let tool = find_tool(&catalog, &form.subject, view)?.id().to_string();
        self.edit(view, |file| {
            if form.choice == "on" { file.mark_read_only(&tool) } else { file.unmark_read_only(&tool) }
        })
    }

    /// Whether the switches can edit the config.
    pub(super) fn can_edit(&self) -> bool {
        self.router.servers.config_path().is_some_and(|path| !toolsift_config::is_toml(&path))
    }

    fn edit(&self, view: &View, change: impl FnOnce(&mut Editable) -> Result<()>) -> Said {
        let _turn = self.editing.lock();
        let path =
            self.router.servers.config_path().context(view.t("There is no config.", "没有配置文件。"))?;
        ensure!(self.can_edit(), view.t("The page cannot edit a TOML config.", "本页无法修改 TOML 配置。"));
        files::replace(&path, Editable::changed(&path, &toolsift_platform::environment(), change)?.0)?;
        Ok(view.t("Saved in the config.", "已保存到配置文件。"))
    }
}

/// Whether or not the rules let it through.
fn find_tool<'a>(catalog: &'a Catalog, name: &str, view: &View) -> Result<&'a Arc<Tool>> {
    let tool = catalog.get(name).or_else(|| catalog.withheld(name).map(|(_, tool)| tool));
    tool.with_context(|| unknown_tool(catalog, name, view))
}

fn unknown_tool(catalog: &Catalog, name: &str, view: &View) -> String {
    let (name, nearest) = (text::excerpt(name, 100), catalog.nearest_names(name).join(", "));
    let nearest = if nearest.is_empty() {
        nearest
    } else {
        format!("{}{nearest}", view.t(" Nearest: ", "最接近的："))
    };
    view.t(
        format!("No one tool is called {name}.{nearest}"),
        format!("找不到唯一名为 {name} 的工具。{nearest}"),
    )
}
