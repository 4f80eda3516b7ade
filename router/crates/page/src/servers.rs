//! The screen of servers: how each fares in all windows and replicas, and what it costs.

use std::sync::Arc;

use anyhow::Result;
use maud::{Markup, html};
use toolsift_config::Skipped;
use toolsift_core::catalog::{Catalog, Server};
use toolsift_store::StoredHealth;
use toolsift_util::{hash_of, text};

use super::{
    Page,
    costs::Counted,
    logins::LoginState,
    tools,
    view::{View, action, number, query, switch, time},
};

pub fn render(page: &Arc<Page>, view: &View) -> Result<Markup> {
    let (servers, costs) = (&page.router.servers, page.costs());
    let (catalog, chosen) = (servers.view(&page.router.local), view.param("server"));
    let shows_tools = !chosen.is_empty() || !view.param("q").is_empty();
    let is_shown = |name: &str| !shows_tools || name.trim() == chosen;
    let active = catalog
        .servers
        .iter()
        .zip(servers.stored_health(&catalog)?)
        .filter(|(server, _)| is_shown(&server.name));
    let active = active.map(|(server, health)| {
        (server.name.clone(), row(page, view, &catalog, server, &health, costs.as_deref()))
    });
    let skipped = servers.skipped().into_iter().filter(|(name, _)| is_shown(name));
    let mut rows: Vec<_> = active
        .chain(skipped.map(|(name, why)| (name.clone(), skipped_row(page, view, &name, why))))
        .collect();
    // By name, so that a switch stays where it is when it is pressed.
    rows.sort_by_key(|(name, _)| name.to_lowercase());
    let hint = view.t("Find a tool by name", "按名称查找工具");
    Ok(html! {
        .heading {
            h1 {
                @if shows_tools { a href="/servers" { (view.t("Servers", "服务器")) } @if !chosen.is_empty() { " / " (text::one_line(chosen)) } }
                @else { (view.t("Servers", "服务器")) }
            }
            form role="search" {
                @if !chosen.is_empty() { input type="hidden" name="server" value=(chosen); }
                input type="search" name="q" value=(view.param("q")) placeholder=(hint) aria-label=(hint);
            }
        }
        @if let Some(error) = servers.broken_edit() {
            p #broken.notice.bad { (view.t("The last edit of the config is not in force: ", "配置文件的最近一次修改未生效：")) (page.masked(&error)) }
        }
        @if !shows_tools { (totals(view, &catalog, costs.as_deref())) }
        @if !rows.is_empty() {
            #servers.scroll { table {
                thead { tr {
                    @for heading in view.t(["On", "Server", "State", "Login"], ["启用", "服务器", "状态", "登录"]) { th { (heading) } }
                    @for heading in view.t(["Tools", "Tokens"], ["工具数", "Token 数"]) { th.end { (heading) } }
                    td {}
                } }
                @for (name, row) in rows { tbody #{ "server-" (hash_of(name)) } { (row) } }
            } }
        } @else if !shows_tools {
            (first_steps(page, view))
        }
        @if shows_tools { (tools::render(page, view, &catalog, costs.as_deref())) }
        @if let Some(path) = servers.config_path().filter(|path| path.exists()) {
            p #config.muted {
                @if page.can_edit() { (view.t("The switches edit ", "开关会修改 ")) }
                @else { (view.t("The switches cannot edit a TOML config. Edit it yourself: ", "开关无法修改 TOML 配置，请手动编辑：")) }
                code { (path.display()) }
            }
        }
    })
}

/// How to get a first server, if there is none.
pub fn first_steps(page: &Page, view: &View) -> Markup {
    let servers = &page.router.servers;
    if !servers.catalog().servers.is_empty() || !servers.skipped().is_empty() {
        return html! {};
    }
    html! {
        section #welcome.card {
            h2 { (view.t("There are no servers yet", "还没有服务器")) }
            p { (view.t("Run one of these in a terminal. This page follows by itself.", "请在终端运行以下任一命令，本页会自动更新。")) }
            p { code { "toolsift install" } " " span.muted { (view.t("brings over the servers of a host, such as Claude Desktop or Cursor.", "迁入 Claude Desktop、Cursor 等宿主应用中的服务器。")) } }
            p { code { "toolsift find github" } " " span.muted { (view.t("looks for a server in the MCP Registry.", "在 MCP Registry 中查找服务器。")) } }
            p { code { "toolsift add NAME" } " " span.muted { (view.t("adds one that you have found.", "添加找到的服务器。")) } }
        }
    }
}

fn totals(view: &View, catalog: &Catalog, costs: Option<&Counted>) -> Markup {
    let count = |pick: fn(&Counted) -> usize| costs.map_or("…".into(), |costs| number(pick(costs)));
    html! {
        dl #totals.figures {
            div { dt { (view.t("Tools offered", "可用工具")) } dd { (number(catalog.tools.len())) } }
            div { dt { (view.t("Tokens of all their definitions", "全部工具定义的 token 数")) } dd { (count(|costs| costs.total.without)) } }
            div { dt { (view.t("Tokens of those that toolsift lists", "toolsift 列出的工具的 token 数")) } dd { (count(|costs| costs.total.with)) } }
        }
    }
}

fn row(
    page: &Page,
    view: &View,
    catalog: &Catalog,
    server: &Server,
    health: &StoredHealth,
    costs: Option<&Counted>,
) -> Markup {
    let (name, tools, login) = (server.name.as_str(), catalog.tools_of(server), page.logins.state_of(server));
    let tokens = costs
        .map_or("…".into(), |costs| number(tools.clone().filter_map(|tool| costs.of(tool)).sum::<usize>()));
    let unset = server.entry.as_ref().and_then(|entry| entry.unset_variable());
    let is_unknown = server
        .entry
        .as_ref()
        .is_some_and(|entry| unset.is_some() && page.router.servers.hosts_key(entry).is_none());
    let (tone, state) = match health.running {
        _ if is_unknown => ("", view.t("not started yet", "尚未启动").into()),
        _ if health.is_failing => ("bad", view.t("failing", "故障").to_owned()),
        0 if server.is_listed => ("", view.t("idle", "空闲").into()),
        0 => ("warn", view.t("no answer yet", "尚未响应").into()),
        1 => ("good", view.t("running", "运行中").into()),
        count => ("good", view.t(format!("running in {count}"), format!("{count} 处运行中"))),
    };
    html! {
        tr {
            td { (switch("switch-server", name, true, server.entry.is_none() || !page.can_edit())) }
            th scope="row" { a href=(query([("server", name)])) { (text::one_line(name)) } }
            td { span.tag.(tone) { (state) } }
            td { (login_cell(view, name, &login)) }
            td.end data-unit=(view.t("tools", "个工具")) { (number(tools.count())) @if server.listing.tools.len() > catalog.tools_of(server).count() { span.muted { " / " (number(server.listing.tools.len())) } } }
            td.end data-unit=(view.t("tokens", "token")) { (tokens) }
            td.end { @if server.entry.is_some() && unset.is_none() {
                form method="post" data-pending=(view.t("Checking…", "正在检查…")) { (action("check", name)) button.quiet { (view.t("Check", "检查")) } }
            } }
        }
        @if let Some(variable) = unset {
            tr.more { td {} td.muted.small colspan="6" {
                code { (variable) }
                (view.t(" is not set where this page runs, so only a host that has it can start this server.", " 在运行本页的环境中未设置，只有设置了它的宿主应用才能启动此服务器。"))
            } }
        }
        @if let LoginState::Failed(error) = &login { tr.more { td {} td colspan="6" { pre.bad { (error) } } } }
        @if let Some((error, at)) = health.last_error.as_ref().filter(|_| !is_unknown) {
            tr.more { td {} td colspan="6" {
                // A new id makes the script replace it, so a new failure unfolds it.
                details #{ "error-" (hash_of(name)) (at) (health.is_failing) } open[health.is_failing] {
                    summary.muted { (view.t("Last error, ", "最近的错误，")) (time(*at)) }
                    pre.bad[health.is_failing] { @for line in error.lines() { (text::one_line(line)) "\n" } }
                }
            } }
        }
    }
}

fn login_cell(view: &View, name: &str, login: &LoginState) -> Markup {
    let button = |what, label| html! { form method="post" { (action(what, name)) button.quiet { (label) } } };
    html! {
        @match login {
            LoginState::NotRemote => {},
            LoginState::InConfig => span.muted { (view.t("header in the config", "配置中的请求头")) },
            LoginState::LoggedIn => .inline { (view.t("logged in", "已登录")) (button("log-out", view.t("Log out", "退出"))) },
            LoginState::Begun(url) => a href=(url) target="_blank" rel="noreferrer" { (view.t("Continue at its provider", "前往授权页面")) },
            LoginState::LoggedOut | LoginState::Failed(_) => .inline { span.muted { (view.t("none", "未登录")) } (button("log-in", view.t("Log in", "登录"))) },
        }
    }
}

fn skipped_row(page: &Page, view: &View, name: &str, why: Skipped) -> Markup {
    let state = match why {
        Skipped::Disabled => view.t("off", "已停用"),
        Skipped::IsThisProxy => view.t("toolsift itself", "toolsift 自身"),
        Skipped::IsHostsOwn => view.t("the host's own", "宿主应用内置"),
    };
    html! {
        tr {
            td { (switch("switch-server", name, false, !matches!(why, Skipped::Disabled) || !page.can_edit())) }
            th.muted scope="row" { (text::one_line(name)) }
            td { span.tag { (state) } }
            td colspan="4" {}
        }
    }
}
