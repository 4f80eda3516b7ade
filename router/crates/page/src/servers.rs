//! The Servers screen, which shows each upstream's token cost, and its health across all toolsift processes
//! that share the store.

use std::sync::Arc;

use anyhow::Result;
use maud::{Markup, html};
use toolsift_config::{Skipped, is_toml};
use toolsift_core::catalog::{Catalog, Server};
use toolsift_store::StoredHealth;
use toolsift_util::{sha256_hex, text};

use super::{
    Page,
    costs::TokenCounts,
    daemon, enrichment,
    logins::LoginState,
    tools,
    view::{Switch, View, action, number, query, time},
};

/// What every row of the Servers screen needs. The values are computed once per rendering.
pub struct RowContext<'a> {
    pub page: &'a Page,
    pub view: &'a View,
    pub catalog: &'a Catalog,
    pub costs: Option<&'a TokenCounts>,
    /// True if there is a config file that the switches can edit, which rules out TOML.
    pub can_edit: bool,
}

pub fn render(page: &Arc<Page>, view: &View) -> Result<Markup> {
    let servers = &page.router.servers;
    let catalog = servers.view(&page.router.local);
    let costs = page.costs();
    let config_path = servers.config_path();
    let can_edit = config_path.as_ref().is_some_and(|path| !is_toml(path));
    let context = RowContext { page, view, catalog: &catalog, costs: costs.as_deref(), can_edit };
    let chosen = view.param("server");
    let shows_tools = !chosen.is_empty() || !view.param("q").is_empty();
    let is_shown = |name: &str| !shows_tools || name.trim() == chosen;
    let active = catalog.servers.iter().zip(servers.stored_health(&catalog)?);
    let active = active.filter(|(server, _)| is_shown(&server.name));
    let active = active.map(|(server, health)| (server.name.clone(), row(&context, server, &health)));
    let skipped = servers.skipped().into_iter().filter(|(name, _)| is_shown(name));
    let skipped = skipped.map(|(name, why)| (name.clone(), skipped_row(&context, &name, why)));
    let mut rows: Vec<_> = active.chain(skipped).collect();
    // Rows are sorted by name, so that a server's row does not move when the server is switched on or off.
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
        @if let Some(error) = servers.reload_error() {
            p #broken.notice.bad { (view.t("The last edit of the config is not in force: ", "配置文件的最近一次修改未生效：")) (page.masked(&error)) }
        }
        @if !shows_tools {
            (totals(&context))
            @if let Some(skills) = &catalog.skills { p #skills.muted { (view.t("Skills that a search can find: ", "可搜索到的技能数：")) (skills.tools.len()) } }
            @for fault in servers.library().faults.iter().take(10) { p.notice.warn { (view.t("A skill is left out: ", "有一个技能未能加载：")) (page.masked(fault)) } }
        }
        @if !rows.is_empty() {
            #servers.scroll { table {
                thead { tr {
                    @for heading in view.t(["On", "Server", "State", "Login"], ["启用", "服务器", "状态", "登录"]) { th { (heading) } }
                    @for heading in view.t(["Tools", "Tokens"], ["工具数", "Token 数"]) { th.end { (heading) } }
                    td {}
                } }
                @for (name, row) in rows { tbody #{ "server-" (sha256_hex(name)) } { (row) } }
            } }
        } @else if !shows_tools {
            (first_steps(page, view))
        }
        @if shows_tools { (tools::render(&context)) } @else { (daemon::render(page, view)) (enrichment::render(page, view)?) }
        @if let Some(path) = config_path.filter(|path| path.exists()) {
            p #config.muted {
                @if can_edit { (view.t("The switches edit ", "开关会修改 ")) }
                @else { (view.t("The switches cannot edit a TOML config. Edit it yourself: ", "开关无法修改 TOML 配置，请手动编辑：")) }
                code { (path.display()) }
            }
        }
    })
}

/// Renders the instructions for adding a first server. Renders nothing if the config already has a server.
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

fn totals(&RowContext { view, catalog, costs, .. }: &RowContext) -> Markup {
    let count = |pick: fn(&TokenCounts) -> usize| costs.map_or("…".into(), |costs| number(pick(costs)));
    html! {
        dl #totals.figures {
            div { dt { (view.t("Tools offered", "可用工具")) } dd { (number(catalog.tools.len())) } }
            div { dt { (view.t("Tokens of all their definitions", "全部工具定义的 token 数")) } dd { (count(|costs| costs.total.without)) } }
            div { dt { (view.t("Tokens of those that toolsift lists", "toolsift 列出的工具的 token 数")) } dd { (count(|costs| costs.total.with)) } }
        }
    }
}

fn row(context: &RowContext, server: &Server, health: &StoredHealth) -> Markup {
    let &RowContext { page, view, catalog, costs, can_edit } = context;
    let name = server.name.as_str();
    let login = page.logins.state_of(server);
    let offered = catalog.tools_of(server).count();
    let cost = |costs: &TokenCounts| catalog.tools_of(server).filter_map(|tool| costs.for_tool(tool)).sum();
    let tokens = costs.map(cost).map_or("…".into(), number::<usize>);
    let unset = server.entry.as_ref().and_then(|entry| entry.unset_variable());
    // If the entry needs a variable that this process lacks, the server's state is known only once a host
    // that has the variable has started the server.
    let is_unknown = unset.is_some()
        && server
            .entry
            .as_ref()
            .is_some_and(|entry| page.router.servers.key_in_host_process(entry).is_none());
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
            td { (Switch { action: "switch-server", subject: name, is_on: true, is_editable: can_edit && server.entry.is_some() }) }
            th scope="row" { a href=(query([("server", name)])) { (text::one_line(name)) } }
            td { span.tag.(tone) { (state) } }
            td { (login_cell(view, name, &login)) }
            td.end data-unit=(view.t("tools", "个工具")) { (number(offered)) @if server.listing.tools.len() > offered { span.muted { " / " (number(server.listing.tools.len())) } } }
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
                // The id changes with each new failure. The script then replaces the element instead of
                // patching it, so the new error appears expanded.
                details #{ "error-" (sha256_hex(name)) (at) (health.is_failing) } open[health.is_failing] {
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
            LoginState::InProgress(url) => a href=(url) target="_blank" rel="noreferrer" { (view.t("Continue at its provider", "前往授权页面")) },
            LoginState::LoggedOut | LoginState::Failed(_) => .inline { span.muted { (view.t("none", "未登录")) } (button("log-in", view.t("Log in", "登录"))) },
        }
    }
}

/// Renders the row of an entry that toolsift does not run.
fn skipped_row(&RowContext { view, can_edit, .. }: &RowContext, name: &str, why: Skipped) -> Markup {
    let state = match why {
        Skipped::Disabled => view.t("off", "已停用"),
        Skipped::IsThisProxy => view.t("toolsift itself", "toolsift 自身"),
        Skipped::ProvidedByHost => view.t("the host's own", "宿主应用内置"),
    };
    html! {
        tr {
            td { (Switch { action: "switch-server", subject: name, is_on: false, is_editable: can_edit && matches!(why, Skipped::Disabled) }) }
            th.muted scope="row" { (text::one_line(name)) }
            td { span.tag { (state) } }
            td colspan="4" {}
        }
    }
}
