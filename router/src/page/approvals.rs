//! The screen of waiting calls, changed tools and standing approvals.

use anyhow::{Context, Result};
use indexmap::IndexMap;
use maud::{Markup, html};
use serde_json::Value;

use super::{
    Page,
    view::{View, action, empty, query, time},
};
use crate::{
    approvals::{ChangedTool, Extent, HOLDS_SECRET},
    base::{limits, text},
    catalog::labelled,
    secrets::Secrets,
    store::{Approval, Grant},
    wire::Json,
};

/// Of calls, and of changes. The others come up as these are answered.
const SHOWN: usize = 30;
const DIFFERENCE_LINES: usize = 2_000;

pub fn render(page: &Page, view: &View) -> Result<Markup> {
    let (approvals, changes) = (&page.router.approvals, page.router.approvals.changed_tools()?);
    let (calls, standing) = (approvals.waiting()?, approvals.standing()?);
    // A new call goes last, so that nothing moves under the pointer.
    let mut groups = IndexMap::<_, Vec<_>>::new();
    calls.iter().rev().for_each(|call| groups.entry(call.group()).or_default().push(call));
    groups.sort_by_cached_key(|_, group| !is_wanted(view, group));
    let cards =
        groups.values().take(SHOWN).map(|group| card(page, view, group)).collect::<Result<Vec<_>>>()?;
    let more = |count: usize| {
        html! { @if count > SHOWN { p.muted { (count - SHOWN) (view.t(" more are waiting.", " 项仍在等待。")) } } }
    };
    Ok(html! {
        section #calls {
            h1 { (view.t("Waiting calls", "等待批准的调用")) }
            @if calls.is_empty() {
                (empty(html! {
                    (view.t("No call is waiting. Those that ", "没有等待批准的调用。配置中 "))
                    code { "confirm" } (view.t(" or ", " 或 ")) code { "confirmWrites" }
                    (view.t(" covers in the config show here as they come.", " 所涵盖的调用会实时显示在这里。"))
                }))
            }
            @for card in cards { (card) }
            (more(groups.len()))
        }
        @if !changes.is_empty() {
            section #changes {
                h2 { (view.t("Changed tools", "有变更的工具")) }
                @for tool in changes.iter().take(SHOWN) { (change(view, tool)) }
                (more(changes.len()))
            }
        }
        section #standing {
            h2 { (view.t("Standing approvals", "长期授权")) }
            @if standing.is_empty() {
                (empty(html! { (view.t("None. An answer that goes beyond one call shows here.", "暂无。选择“10 分钟内”或“始终”后，授权会显示在这里。")) }))
            } @else {
                .scroll { table {
                    thead { tr {
                        @for heading in view.t(["Tool, with any arguments", "For", "Since", "Until"], ["工具（任意参数）", "调用方", "开始", "截止"]) { th { (heading) } }
                        td {}
                    } }
                    tbody { @for grant in &standing { (row(view, grant)) } }
                } }
            }
        }
    })
}

/// The arguments as the audit log would have them, and whether that is all of them.
fn shown_arguments(page: &Page, call: &Approval) -> Result<(String, bool)> {
    let exact = page.router.approvals.arguments(call, limits::AUDIT_ARGUMENT_BYTES)?.unwrap_or_default();
    let Ok(exact) = Json::parse(&exact) else { return Ok(("…".into(), false)) };
    // The config's secrets were masked when the request was stored.
    let shown: Value = serde_json::from_str(&Secrets::default().mask_arguments(&exact))?;
    Ok((text::escape_unprintable(&format!("{shown:#}")), exact.tree().is_ok_and(|exact| exact == shown)))
}

/// Whether the page was opened for one of these.
fn is_wanted(view: &View, calls: &[&Approval]) -> bool {
    let wanted = view.param("request");
    !wanted.is_empty() && calls.iter().any(|call| call.id() == wanted)
}

/// JSON whose strings break their lines where they have a `\n`. The text itself is unchanged.
fn with_line_breaks(json: &str) -> Markup {
    html! {
        @for piece in json.split_inclusive("\\n") {
            (piece)
            @let before = piece.strip_suffix("\\n").map(|start| start.len() - start.trim_end_matches('\\').len());
            @if before.is_some_and(|backslashes| backslashes % 2 == 0) { span.break {} }
        }
    }
}

/// For the first of a `group` of calls. A script's others come up in turn, unless one answer covers them.
fn card(page: &Page, view: &View, group: &[&Approval]) -> Result<Markup> {
    let (call, others) = group.split_first().context("an empty group")?;
    let brief = |call: &&Approval| Ok(text::excerpt(&shown_arguments(page, call)?.0, 200));
    let others = others.iter().map(brief).collect::<Result<Vec<_>>>()?;
    let (id, details, (arguments, is_exact)) = (call.id(), &call.details, shown_arguments(page, call)?);
    let who = details.for_tool.as_ref().map_or(&call.who, |grant| &grant.who);
    let label = |extent| match extent {
        Extent::Once => view.t("Allow once", "允许一次"),
        Extent::TenMinutes => view.t("For 10 minutes", "10 分钟内"),
        Extent::Script => view.t("For this script", "此脚本内"),
        Extent::Always => view.t("Always", "始终"),
    };
    Ok(html! {
        article.card.guarded.wanted[is_wanted(view, group)] #{ "call-" (id) } tabindex="-1" {
            .heading {
                h3 { code { (call.label()) } }
                span.muted {
                    (view.who(who))
                    @if let Some(grant) = &details.for_script { (view.t(" · in ", " · 脚本 ")) (text::one_line(&grant.script_key)) }
                    @if details.asked_at > 0 { " · " (time(details.asked_at)) }
                }
            }
            @if let Some(origin) = &details.origin { p.muted.small.origin { (view.t("From ", "来自 ")) (origin) } }
            @if !details.summary.is_empty() { p.muted { (details.summary) } }
            pre.arguments { (with_line_breaks(&arguments)) }
            @if details.holds_secret {
                p.notice.bad { (view.t(HOLDS_SECRET, "注意：*** 是 toolsift 配置中的机密，此调用会把它发送出去。")) }
            }
            @if !is_exact {
                p.notice.warn {
                    (view.t("What looks secret or is very long is left out above. ", "上面省略了疑似机密或过长的内容。"))
                    a href={ "/arguments" (query([("request", &*id)])) } target="_blank" { (view.t("See the exact arguments", "查看完整参数")) }
                }
            }
            @if !details.code.is_empty() {
                details {
                    summary { (view.t("The script", "脚本内容")) @if !others.is_empty() {
                        (view.t(format!(", and {} more of its calls that wait", others.len()), format!("，以及另外 {} 个等待中的调用", others.len())))
                    } }
                    pre { (details.code) }
                    @if !others.is_empty() { pre { (others.join("\n")) } }
                }
            }
            .answers {
                form method="post" {
                    (action("answer", &id))
                    @for extent in Extent::offered(call) {
                        @if extent == Extent::TenMinutes { span.muted.small { (view.t("or with any arguments:", "或允许任意参数：")) } }
                        button.primary[extent == Extent::Once] name="choice" value=(extent.name()) { (label(extent)) }
                    }
                }
                // A form of its own, so that Enter in its field can only say no.
                form.grow method="post" {
                    (action("answer", &id))
                    @let hint = view.t("Why not? The model is told.", "拒绝原因（会告知模型）");
                    input name="text" placeholder=(hint) aria-label=(hint) autocomplete="off";
                    button.danger name="choice" value="no" { (view.t("Decline", "拒绝")) }
                }
            }
        }
    })
}

fn change(view: &View, tool: &ChangedTool) -> Markup {
    let hidden = tool.difference.len().saturating_sub(DIFFERENCE_LINES);
    html! {
        article.card.guarded #{ "change-" (tool.id) } {
            .heading {
                h3 { code { (tool.name) } }
                @if tool.held { span.tag.warn { (view.t("held back until you accept", "接受前暂停使用")) } }
                @else { span.tag { (view.t("in use", "仍在使用")) } }
            }
            pre {
                @for line in tool.difference.iter().take(DIFFERENCE_LINES) {
                    @if line.starts_with('+') { ins { (line) } } @else { del { (line) } }
                }
            }
            @if hidden > 0 {
                p.notice.warn { (hidden) (view.t(" more lines are shown by ", " 行未显示，查看请运行 ")) code { "toolsift approve" } }
            }
            form method="post" { (action("accept", &tool.id)) button { (view.t("Accept the change", "接受变更")) } }
        }
    }
}

fn row(view: &View, grant: &Grant) -> Markup {
    html! {
        tr #{ "grant-" (grant.id) } {
            td {
                code { (text::one_line(&labelled(&grant.name, &grant.server, &grant.tool))) }
                @if let Some(origin) = &grant.origin { br; span.muted.small.origin { (origin) } }
            }
            td { (view.who(&grant.who)) }
            td { (time(grant.granted_at)) }
            td {
                @match Extent::of(grant) {
                    _ if grant.origin.is_none() => (view.t("lapsed at an upgrade; it will be asked for again", "已在升级时失效，届时会重新询问")),
                    Extent::Always => (view.t("the tool or its server changes", "工具或其服务器变更时")),
                    Extent::Script => { (view.t("this script finishes: ", "此脚本完成时：")) (text::one_line(&grant.script_key)) }
                    _ => (time(grant.expires)),
                }
            }
            td.end { form method="post" { (action("revoke", &grant.id)) button { (view.t("Take back", "撤销")) } } }
        }
    }
}
