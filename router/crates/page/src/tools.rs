//! The list of a server's tools, each with its switch.

use std::{collections::HashSet, sync::Arc};

use maud::{Markup, html};
use toolsift_core::catalog::{Catalog, Tool, Withheld};
use toolsift_eval::lint;
use toolsift_util::Globs;

use super::{
    Page,
    costs::Counted,
    view::{View, action, empty, number, switch},
};

const PER_PAGE: usize = 200;

/// The rules in `deny` that name `tool` alone. None if something else keeps it out too, which no switch can undo.
pub fn own_rules<'a>(catalog: &'a Catalog, tool: &Tool) -> Option<Vec<&'a str>> {
    let (settings, spellings) = (&catalog.settings, tool.spellings());
    let rules = settings.deny.matching(&spellings);
    let is_own = |rule: &&str| spellings.iter().any(|name| Globs::literal(name) == *rule);
    let is_permitted = settings.allow.as_ref().is_none_or(|allow| allow.matches(&spellings))
        && tool.server.entry.as_ref().is_none_or(|entry| entry.filters.offers(&tool.definition.name));
    (is_permitted && !rules.is_empty() && rules.iter().all(is_own)).then_some(rules)
}

pub fn off_by_rule(view: &View) -> &'static str {
    view.t("off by a wider rule in the config", "被配置中的其他规则停用")
}

pub fn render(page: &Page, view: &View, catalog: &Catalog, costs: Option<&Counted>) -> Markup {
    let (server, part) = (view.param("server"), view.param("q").to_lowercase());
    let offered = catalog.all_tools().map(|tool| (None, tool));
    let mut tools: Vec<_> =
        offered.chain(catalog.withheld_tools().map(|(why, tool)| (Some(*why), tool))).collect();
    tools.retain(|(_, tool)| {
        (server.is_empty() || tool.server.name.trim() == server)
            && tool.spellings().iter().any(|name| name.to_lowercase().contains(&part))
    });
    tools.sort_by_key(|(_, tool)| &tool.name);
    let readers = lint::proposals(catalog).into_iter().flat_map(|proposal| proposal.readers);
    let readers: HashSet<_> = readers.map(|tool| tool.name.clone()).collect();
    let from = view.param("from").parse().unwrap_or(0).min(tools.len());
    let to = (from + PER_PAGE).min(tools.len());
    html! {
        section #tools {
            h2 { (view.t("Tools", "工具")) }
            @if tools.is_empty() { (empty(html! { (why_none(page, view, catalog)) })) } @else {
                .scroll { table {
                    thead { tr {
                        @for heading in view.t(["On", "Tool", "Kind"], ["启用", "工具", "类型"]) { th { (heading) } }
                        th.end { (view.t("Tokens", "Token 数")) }
                    } }
                    tbody {
                        @for (why, tool) in &tools[from..to] {
                            tr #{ "tool-" (tool.name) } {
                                (cells(page, view, catalog, tool, *why, readers.contains(&tool.name)))
                                td.end data-unit=(view.t("tokens", "token")) { (costs.and_then(|costs| costs.of(tool)).map_or("…".into(), number)) }
                            }
                        }
                    }
                } }
            }
            @if tools.len() > PER_PAGE {
                p.inline {
                    @if from > 0 { a href=(view.with("from", &from.saturating_sub(PER_PAGE).to_string())) { (view.t("Previous", "上一页")) } }
                    span.muted { (from + 1) "–" (to) " / " (number(tools.len())) }
                    @if to < tools.len() { a href=(view.with("from", &to.to_string())) { (view.t("Next", "下一页")) } }
                }
            }
        }
    }
}

/// Why the list has no tool.
fn why_none(page: &Page, view: &View, catalog: &Catalog) -> &'static str {
    let name = view.param("server");
    let is_off = page.router.servers.skipped().iter().any(|(skipped, _)| skipped.trim() == name);
    match catalog.servers.iter().find(|server| server.name.trim() == name) {
        Some(server) if !server.is_listed => {
            view.t("This server has not listed its tools yet.", "此服务器尚未列出工具。")
        }
        Some(server) if server.listing.tools.is_empty() => {
            view.t("This server has no tools.", "此服务器没有工具。")
        }
        None if is_off => {
            view.t("This server is off, so its tools are not known.", "此服务器已停用，无法得知其工具。")
        }
        None if !name.is_empty() => view.t("There is no such server.", "没有这个服务器。"),
        _ => view.t("No tool has that in its name.", "没有名称中包含该内容的工具。"),
    }
}

fn cells(
    page: &Page,
    view: &View,
    catalog: &Catalog,
    tool: &Arc<Tool>,
    why: Option<Withheld>,
    seems_to_read: bool,
) -> Markup {
    let can_edit = tool.server.entry.is_some() && page.can_edit();
    let is_off = why == Some(Withheld::Denied);
    let is_fixed = is_off && own_rules(catalog, tool).is_none();
    let note = match why {
        Some(Withheld::Denied) => is_fixed.then(|| off_by_rule(view)),
        Some(Withheld::ReadOnly) => Some(view.t("left out: access is read-only", "未提供：仅允许只读")),
        Some(Withheld::Changed) => Some(view.t("held back: it has changed", "已暂停：定义有变更")),
        None => tool.confirm.then(|| view.t("needs approval", "需要批准")),
    };
    let own = catalog.settings.tools.get(&Globs::literal(&tool.id().to_string()));
    let mark = match own.and_then(|own| own.annotations.read_only_hint) {
        Some(true) => Some(("off", view.t("Unmark", "取消标记"))),
        _ => (!tool.is_annotated()).then(|| ("on", view.t("Mark read-only", "标为只读"))),
    };
    html! {
        td { (switch("switch-tool", &tool.name, !is_off, is_fixed || !can_edit)) }
        td { code { (tool.label()) } br; span.muted { (page.without_secrets(&tool.summary(160))) } }
        td { .inline {
            @if tool.is_read_only() { span.tag.good { (view.t("reads", "只读")) } }
            @else if tool.is_annotated() { span.tag { (view.t("writes", "写入")) } }
            @else if seems_to_read { span.tag { (view.t("seems to read", "看似只读")) } }
            @else { span.tag { (view.t("does not say", "未标注")) } }
            @if let Some(note) = note { span.tag.warn { (note) } }
            @if let Some((choice, label)) = mark.filter(|_| can_edit) {
                form method="post" { (action("mark-read-only", &tool.name)) button.quiet name="choice" value=(choice) { (label) } }
            }
        } }
    }
}
