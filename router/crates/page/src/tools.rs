//! The table of tools on the Servers screen, with a switch to turn each tool on or off.

use std::collections::HashSet;

use maud::{Markup, html};
use toolsift_core::catalog::{Catalog, Tool, WithheldReason};
use toolsift_eval::lint;
use toolsift_util::Globs;

use super::{
    servers::RowContext,
    view::{Switch, View, action, empty, number},
};

const PER_PAGE: usize = 200;

/// Returns the `deny` rules that name exactly `tool`, which the tool's switch removes to turn the tool on.
/// Returns `None` if there are none, or if a glob, `allow` or the entry's filters also hide the tool.
pub fn own_rules<'a>(catalog: &'a Catalog, tool: &Tool) -> Option<Vec<&'a str>> {
    let settings = &catalog.settings;
    let spellings = tool.spellings();
    let rules = settings.deny.matching(&spellings);
    let is_own = |rule: &&str| spellings.iter().any(|name| Globs::literal(name) == *rule);
    let is_permitted = settings.allow.as_ref().is_none_or(|allow| allow.matches(&spellings))
        && tool.server.entry.as_ref().is_none_or(|entry| entry.filters.offers(&tool.definition.name));
    (is_permitted && !rules.is_empty() && rules.iter().all(is_own)).then_some(rules)
}

pub fn off_by_rule(view: &View) -> &'static str {
    view.t("off by a wider rule in the config", "被配置中的其他规则停用")
}

pub fn render(context: &RowContext) -> Markup {
    let &RowContext { view, catalog, costs, .. } = context;
    let server = view.param("server");
    let part = view.param("q").to_lowercase();
    let mut tools: Vec<_> = catalog.all_tools().map(|tool| (None, tool)).collect();
    tools.extend(catalog.withheld_tools().map(|(why, tool)| (Some(*why), tool)));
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
            @if tools.is_empty() { (empty(why_none(context))) } @else {
                .scroll { table {
                    thead { tr {
                        @for heading in view.t(["On", "Tool", "Kind"], ["启用", "工具", "类型"]) { th { (heading) } }
                        th.end { (view.t("Tokens", "Token 数")) }
                    } }
                    tbody {
                        @for (why, tool) in &tools[from..to] {
                            tr #{ "tool-" (tool.name) } {
                                (cells(context, tool, *why, &readers))
                                td.end data-unit=(view.t("tokens", "token")) { (costs.and_then(|costs| costs.for_tool(tool)).map_or("…".into(), number)) }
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

/// Returns the message that explains why the table of tools is empty.
fn why_none(&RowContext { page, view, catalog, .. }: &RowContext) -> &'static str {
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

/// Renders a tool's switch, name and kind. `why` is the reason that the tool is hidden from clients, if it
/// is. `readers` holds the names of the unannotated tools that appear to be read-only.
fn cells(
    context: &RowContext,
    tool: &Tool,
    why: Option<WithheldReason>,
    readers: &HashSet<String>,
) -> Markup {
    let &RowContext { page, view, catalog, .. } = context;
    let can_edit = context.can_edit && tool.server.entry.is_some();
    let is_off = why == Some(WithheldReason::Denied);
    let is_fixed = is_off && own_rules(catalog, tool).is_none();
    let note = match why {
        Some(WithheldReason::Denied) => is_fixed.then(|| off_by_rule(view)),
        Some(WithheldReason::ReadOnly) => Some(view.t("left out: access is read-only", "未提供：仅允许只读")),
        Some(WithheldReason::Changed) => Some(view.t("held back: it has changed", "已暂停：定义有变更")),
        None => tool.confirm.then(|| view.t("needs approval", "需要批准")),
    };
    let own = catalog.settings.tools.get(&Globs::literal(&tool.id().to_string()));
    let mark = match own.and_then(|own| own.annotations.read_only_hint) {
        Some(true) => Some(("off", view.t("Unmark", "取消标记"))),
        _ => (!tool.is_annotated()).then(|| ("on", view.t("Mark read-only", "标为只读"))),
    };
    html! {
        td { (Switch { action: "switch-tool", subject: &tool.name, is_on: !is_off, is_editable: can_edit && !is_fixed }) }
        td { code { (tool.label()) } br; span.muted { (page.without_secrets(&tool.summary(160))) } }
        td { .inline {
            @if tool.is_read_only() { span.tag.good { (view.t("reads", "只读")) } }
            @else if tool.is_annotated() { span.tag { (view.t("writes", "写入")) } }
            @else if readers.contains(&tool.name) { span.tag { (view.t("seems to read", "看似只读")) } }
            @else { span.tag { (view.t("does not say", "未标注")) } }
            @if let Some(note) = note { span.tag.warn { (note) } }
            @if let Some((choice, label)) = mark.filter(|_| can_edit) {
                form method="post" { (action("mark-read-only", &tool.name)) button.quiet name="choice" value=(choice) { (label) } }
            }
        } }
    }
}
