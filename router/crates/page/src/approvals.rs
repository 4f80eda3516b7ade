//! The Approvals screen, which shows the calls that wait for approval, the tools whose definitions have
//! changed, and the standing approvals.

use std::sync::Arc;

use anyhow::Result;
use indexmap::IndexMap;
use maud::{Markup, html};
use toolsift_core::{
    approvals::{ApprovalScope, ChangedTool, HOLDS_SECRET, MarkedText, WaitingCall},
    catalog::record_label,
    router::Router,
};
use toolsift_store::Grant;
use toolsift_util::text;

use super::{
    Page, servers,
    view::{View, action, empty, query, time},
};

/// The most waiting calls, and the most changed tools, that the screen shows. The rest appear as the shown
/// ones are answered.
const MAX_CARDS: usize = 30;
/// The most changed fields that the card of one tool shows.
const MAX_FIELDS: usize = 1_000;
/// How many bytes of unchanged text are shown on each side of a change.
const CONTEXT_BYTES: usize = 150;

/// The data that the Approvals screen shows. The data is read once per request, for both the stamp and the
/// markup.
pub struct ApprovalsData {
    pub calls: Vec<WaitingCall>,
    pub changes: Arc<Vec<ChangedTool>>,
    pub standing: Vec<Grant>,
}

/// Returns the call with this `id`, if the call still waits for approval. Blocks on the store.
pub fn find_waiting(router: &Router, id: &str) -> Result<Option<WaitingCall>> {
    Ok(router.approvals.waiting()?.into_iter().find(|call| call.id() == id))
}

pub fn render(page: &Page, view: &View, ApprovalsData { calls, changes, standing }: ApprovalsData) -> Markup {
    // Groups stay in order of arrival, so that a new call never moves a button under the pointer. Only the
    // call that the page was opened for goes first.
    let mut groups = IndexMap::<_, Vec<_>>::new();
    for call in &calls {
        groups.entry(call.group()).or_default().push(call);
    }
    groups.sort_by_cached_key(|_, group| !is_wanted(view, group));
    let more = |count: usize| {
        html! { @if count > MAX_CARDS { p.muted { (count - MAX_CARDS) (view.t(" more are waiting.", " 项仍在等待。")) } } }
    };
    html! {
        (servers::first_steps(page, view))
        section #calls {
            h1 { (view.t("Waiting calls", "等待批准的调用")) }
            @if calls.is_empty() {
                (empty(html! {
                    (view.t("No call is waiting. Those that ", "没有等待批准的调用。配置中 "))
                    code { "confirm" } (view.t(" or ", " 或 ")) code { "confirmWrites" }
                    (view.t(" covers in the config show here as they come.", " 所涵盖的调用会实时显示在这里。"))
                }))
            }
            @for group in groups.values().take(MAX_CARDS) { (card(view, group)) }
            (more(groups.len()))
        }
        @if !changes.is_empty() {
            section #changes {
                h2 { (view.t("Changed tools", "有变更的工具")) }
                @for tool in changes.iter().take(MAX_CARDS) { (change(view, tool)) }
                (more(changes.len()))
            }
        }
        section #standing {
            h2 { (view.t("Standing approvals", "长期授权")) }
            @if standing.is_empty() {
                (empty(view.t("None. If you answer “For 10 minutes” or “Always”, that shows here.", "暂无。选择“10 分钟内”或“始终”后，授权会显示在这里。")))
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
    }
}

/// Returns true if the URL's `request` parameter names one of `calls`, which means that the page was opened
/// for that call.
fn is_wanted(view: &View, calls: &[&WaitingCall]) -> bool {
    let wanted = view.param("request");
    !wanted.is_empty() && calls.iter().any(|call| call.id() == wanted)
}

/// Renders JSON with a visual line break after each `\n` escape in a string. CSS draws the breaks, so copied
/// text is still the exact JSON.
fn with_line_breaks(json: &str) -> Markup {
    html! {
        @for piece in json.split_inclusive("\\n") {
            (piece)
            @let before = piece.strip_suffix("\\n").map(|start| start.len() - start.trim_end_matches('\\').len());
            @if before.is_some_and(|backslashes| backslashes % 2 == 0) { span.break {} }
        }
    }
}

/// Renders the card for the first call of a non-empty `group` of related calls. The group's other calls get
/// their cards in turn, unless one answer covers them all.
fn card(view: &View, group: &[&WaitingCall]) -> Markup {
    let id = group[0].id();
    let details = &group[0].card;
    let others: Vec<_> = group[1..].iter().map(|other| text::excerpt(&other.card.preview, 200)).collect();
    let label = |extent| match extent {
        ApprovalScope::Once => view.t("Allow once", "允许一次"),
        ApprovalScope::TenMinutes => view.t("For 10 minutes", "10 分钟内"),
        ApprovalScope::Script => view.t("For this script", "此脚本内"),
        ApprovalScope::Always => view.t("Always", "始终"),
    };
    html! {
        article.card.wanted[is_wanted(view, group)] #{ "call-" (id) } tabindex="-1" {
            .heading {
                h3 { code { (details.label) } }
                span.muted {
                    (view.who(&details.who))
                    @if !details.script_key.is_empty() { (view.t(" · in ", " · 脚本 ")) (text::one_line(&details.script_key)) }
                    @if details.asked_at > 0 { " · " (time(details.asked_at)) }
                }
            }
            @if let Some(origin) = &details.origin { p.muted.small.origin { (view.t("From ", "来自 ")) (origin) } }
            @if !details.summary.is_empty() { p.muted { (details.summary) } }
            @if details.code.is_empty() && group.len() > 1 {
                @let count = group.len();
                p.notice.warn { (view.t(
                    format!("{count} equal calls are waiting. “Allow once” runs one of them; a longer answer runs all {count}."),
                    format!("有 {count} 个相同的调用在等待。“允许一次”只执行其中一个；其他授权会执行全部 {count} 个。"),
                )) }
            }
            @if details.holds_secret {
                p.notice.bad { (view.t(HOLDS_SECRET, "注意：*** 是 toolsift 配置中的机密，此调用会把它发送出去。")) }
            }
            @if !details.is_preview_whole {
                p.notice.warn {
                    (view.t("What looks secret or is very long is left out below. ", "下面省略了疑似机密或过长的内容。"))
                    a href={ "/arguments" (query([("request", &*id)])) } target="_blank" { (view.t("See the exact arguments", "查看完整参数")) }
                }
            }
            @if !details.script_grants.is_empty() {
                p.small { (view.t("“For this script” covers ", "“此脚本内”涵盖：")) code { (details.script_tools()) } }
            }
            // Every warning comes before the arguments. The buttons stay on screen while long arguments
            // scroll, so a warning below the arguments could be missed.
            pre.arguments tabindex="0" { (with_line_breaks(&details.preview)) }
            @if !details.code.is_empty() {
                details {
                    summary { (view.t("The script", "脚本内容")) @if !others.is_empty() {
                        (view.t(format!(", and {} more of its calls that wait", others.len()), format!("，以及另外 {} 个等待中的调用", others.len())))
                    } }
                    pre.long tabindex="0" { (details.code) }
                    @if !others.is_empty() { pre.long tabindex="0" { (others.join("\n")) } }
                }
            }
            .answers {
                form method="post" {
                    (action("answer", &id))
                    @for extent in ApprovalScope::offered(details) {
                        @if extent == ApprovalScope::TenMinutes { span.muted.small.lasting { (view.t("or with any arguments:", "或允许任意参数：")) } }
                        button.primary[extent == ApprovalScope::Once] name="choice" value=(extent.name()) { (label(extent)) }
                    }
                }
                // Declining has a separate form, so that pressing Enter in the reason field can never approve
                // the call.
                form.grow method="post" {
                    (action("answer", &id))
                    @let hint = view.t("Reason, for the model", "拒绝原因（告知模型）");
                    input name="text" placeholder=(hint) aria-label=(hint) autocomplete="off";
                    button.danger name="choice" value="no" { (view.t("Decline", "拒绝")) }
                }
            }
        }
    }
}

/// Renders the card of a tool whose definition has changed, with a diff of each changed field.
fn change(view: &View, tool: &ChangedTool) -> Markup {
    let hidden = tool.fields.len().saturating_sub(MAX_FIELDS);
    html! {
        article.card #{ "change-" (tool.id) } {
            .heading {
                h3 { code { (tool.name) } }
                @if tool.held { span.tag.warn { (view.t("held back until you accept", "接受前暂停使用")) } }
                @else { span.tag { (view.t("in use", "仍在使用")) } }
            }
            .fields tabindex="0" {
                @for field in tool.fields.iter().take(MAX_FIELDS) {
                    p.small { b { (field.place) } }
                    pre {
                        @if !field.before.is_empty() { del { "- " (marked(&field.before)) } }
                        @if !field.after.is_empty() { ins { "+ " (marked(&field.after)) } }
                    }
                }
            }
            @if hidden > 0 {
                p.notice.warn { (hidden) (view.t(" more fields are shown by ", " 个字段未显示，查看请运行 ")) code { "toolsift approve" } }
            }
            form method="post" { (action("accept", &tool.id)) button { (view.t("Accept the change", "接受变更")) } }
        }
    }
}

/// Renders a field's text with the changed words highlighted. The middle of each long unchanged passage is
/// left out.
fn marked(pieces: &MarkedText) -> Markup {
    html! {
        @for (piece, differs) in pieces {
            @if *differs { mark { (piece) } }
            @else if piece.len() > 3 * CONTEXT_BYTES {
                (piece[..piece.floor_char_boundary(CONTEXT_BYTES)]) span.muted { " … " }
                (piece[piece.floor_char_boundary(piece.len() - CONTEXT_BYTES)..])
            }
            @else { (piece) }
        }
    }
}

fn row(view: &View, grant: &Grant) -> Markup {
    html! {
        tr #{ "grant-" (grant.id) } {
            td {
                code { (text::one_line(&record_label(&grant.name, &grant.server, &grant.tool))) }
                @if let Some(origin) = &grant.origin { br; span.muted.small.origin { (origin) } }
            }
            td { (view.who(&grant.who)) }
            td data-label=(view.t("since", "开始")) { (time(grant.granted_at)) }
            td data-label=(view.t("until", "截止")) {
                @match ApprovalScope::from_grant(grant) {
                    _ if grant.origin.is_none() => (view.t("lapsed at an upgrade; it will be asked for again", "已在升级时失效，届时会重新询问")),
                    ApprovalScope::Always => (view.t("the tool or its server changes", "工具或其服务器变更时")),
                    ApprovalScope::Script => { (view.t("this script ends: ", "此脚本结束时：")) (text::one_line(&grant.script_key)) }
                    _ => (time(grant.expires)),
                }
            }
            td.end { form method="post" { (action("revoke", &grant.id)) button { (view.t("Take back", "撤销")) } } }
        }
    }
}
