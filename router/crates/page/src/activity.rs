//! The Activity screen, which shows the audit log as plots and a table.

use std::sync::Arc;

use anyhow::Result;
use maud::{Markup, html};
use toolsift_core::catalog::record_label;
use toolsift_store::{AFTER_ALL_IDS, AuditEntry, AuditFilter, AuditOutcome};
use toolsift_util::text;

use super::{
    Page,
    plot::Plot,
    view::{View, empty, number, query, time},
};

/// How many audit entries one page of the table shows.
const ROWS: usize = 50;
/// The most bytes of a call's arguments that a collapsed row shows.
const SUMMARY_BYTES: usize = 90;
/// The most bytes of a call's arguments that an expanded row shows.
const SHOWN_BYTES: usize = 20_000;
const MINUTE: i64 = 60 * 1000;
const HOUR: i64 = 60 * MINUTE;

/// A time range: its value in the URL, its English and Chinese labels, the milliseconds in one period (one
/// bar of the plot), and the number of periods.
type TimeRange = (&'static str, [&'static str; 2], i64, i64);

const RANGES: [TimeRange; 5] = [
    ("1h", ["Last hour", "最近 1 小时"], MINUTE, 60),
    ("1d", ["Last day", "最近 1 天"], HOUR / 2, 48),
    ("7d", ["Last 7 days", "最近 7 天"], 3 * HOUR, 56),
    ("30d", ["Last 30 days", "最近 30 天"], 12 * HOUR, 60),
    ("1y", ["Last year", "最近 1 年"], 5 * 24 * HOUR, 73),
];

/// A list of call outcomes. Each outcome has the name that `toolsift audit` prints, and its Chinese
/// translation.
type OutcomeNames = &'static [[&'static str; 2]];

/// The groups of outcomes in the filter menu. Each group has a value in the URL, English and Chinese labels,
/// a CSS class for its colour, and its outcomes.
#[rustfmt::skip]
const KINDS: [(&str, [&str; 2], &str, OutcomeNames); 5] = [
    ("ran", ["Ran", "已执行"], "good", &[["ok", "成功"], ["replayed", "重放"], ["input-required", "需要输入"]]),
    ("failed", ["Failed", "失败"], "bad", &[["error", "出错"], ["failed", "未送达"], ["unknown", "结果未知"], ["cancelled", "已取消"]]),
    ("refused", ["Refused", "未执行"], "warn", &[
        ["declined", "用户拒绝"], ["unconfirmed", "未获批准"], ["invalid", "调用无效"],
        ["denied", "被禁止"], ["refused", "被拒绝"], ["blocked", "已拦截"],
    ]),
    ("running", ["Running", "进行中"], "", &[["running", "正在执行"]]),
    ("approvals", ["Standing approvals", "长期授权"], "", &[["granted", "已授予"], ["revoked", "已撤销"]]),
];
/// How many of the first [`KINDS`] are finished calls, which are all that the plots count.
const CALL_KINDS: usize = 3;

/// Returns the time range that the URL selects. The default is the last 7 days.
pub fn range(view: &View) -> TimeRange {
    RANGES.into_iter().find(|(name, ..)| *name == view.param("range")).unwrap_or(RANGES[2])
}

/// Returns the index in [`KINDS`] of the group that contains `outcome`.
fn kind_of(outcome: &AuditOutcome) -> Option<usize> {
    let name = outcome.to_string();
    KINDS.iter().position(|(.., outcomes)| outcomes.iter().any(|[known, _]| *known == name))
}

/// Returns the filter menu's value for a single outcome. The value has a prefix because "failed" and
/// "running" are also names of groups.
fn only(outcome: &str) -> String {
    format!("only-{outcome}")
}

/// Returns the outcomes that a value of the filter menu selects. An empty list means any outcome.
fn chosen_outcomes(choice: &str) -> Vec<AuditOutcome> {
    let all =
        KINDS.iter().flat_map(|(kind, .., outcomes)| outcomes.iter().map(move |[name, _]| (*kind, *name)));
    all.filter(|(kind, name)| *kind == choice || only(name) == choice).map(|(_, name)| name.into()).collect()
}

pub fn render(page: &Arc<Page>, view: &View) -> Result<Markup> {
    let history = &page.router.history;
    let (_, _, period, periods) = range(view);
    let [name, server, who, script] =
        ["tool", "server", "who", "script"].map(|name| view.param(name).to_owned());
    let since = (toolsift_store::now() / period + 1 - periods) * period;
    let outcomes = chosen_outcomes(view.param("kind"));
    let running = Some(history.running()?);
    let filter = AuditFilter { since, name, server, who, script, outcomes, running };
    let before = Some(view.param("before")).filter(|id| !id.is_empty());
    let entries = history.entries(&filter, before.unwrap_or(AFTER_ALL_IDS), ROWS + 1)?;

    let mut calls = vec![[0; CALL_KINDS]; periods as usize];
    let mut saved = vec![0; periods as usize];
    let saved_per_call = page.costs().map(|costs| costs.total.saved as i64);
    for tally in history.tallies(&filter, period)? {
        let index = tally.period.clamp(0, periods - 1) as usize;
        if let Some(kind) = kind_of(&tally.outcome).filter(|kind| *kind < CALL_KINDS) {
            calls[index][kind] += tally.entries;
            saved[index] += tally.direct * saved_per_call.unwrap_or(0);
        }
    }
    // The plot of saved tokens shows a running total.
    for index in 1..saved.len() {
        saved[index] += saved[index - 1];
    }
    let plot = Plot { since, period };
    let labels = KINDS.map(|(_, [english, chinese], class, _)| (view.t(english, chinese), class));
    let kinds = std::array::from_fn(|kind| labels[kind]);
    let each = saved_per_call.map_or("…".into(), number);
    Ok(html! {
        h1 { (view.t("Activity", "活动")) }
        (filters(page, view))
        .columns {
            figure.card {
                figcaption {
                    b { (view.t("Calls", "调用")) }
                    @for (kind, (label, tone)) in (0..).zip(kinds) {
                        span.key.(tone) { (label) " " (number(calls.iter().map(|counts| counts[kind]).sum::<i64>())) }
                    }
                }
                (plot.bars(view.t("Calls in each period", "各时段的调用次数"), &calls, kinds))
            }
            figure.card {
                figcaption { b { (view.t("Tokens saved", "节省的 token")) } span { "≈ " (number(saved.last().unwrap_or(&0))) } }
                (plot.area(view.t("Tokens saved, in all", "累计节省的 token"), &saved))
                p.muted.small {
                    (view.t(
                        format!("An estimate: one request for each call outside a script, each {each} tokens shorter with today's tools. A host that defers tools by itself saves less, or nothing."),
                        format!("估算：脚本之外的每次调用计为一次请求，按当前工具每次少用 {each} 个 token。自己会延迟加载工具的客户端节省得更少，甚至没有。"),
                    ))
                }
            }
        }
        @if entries.is_empty() { (empty(view.t("No call in this time fits.", "这段时间内没有符合条件的调用。"))) } @else {
            #entries.scroll { table {
                thead { tr {
                    @for heading in view.t(["Time", "Who", "Tool", "Outcome"], ["时间", "调用方", "工具", "结果"]) { th { (heading) } }
                    th.end { (view.t("ms", "毫秒")) } th { (view.t("Arguments", "参数")) }
                } }
                tbody { @for entry in entries.iter().take(ROWS) { (row(view, entry)) } }
            } }
        }
        p #pages.inline {
            @if before.is_some() { a href=(view.with("before", "")) { (view.t("Newest", "最新")) } }
            @if entries.len() > ROWS { a href=(view.with("before", &entries[ROWS - 1].id)) { (view.t("Older", "更早")) } }
        }
    })
}

fn filters(page: &Page, view: &View) -> Markup {
    let catalog = page.router.servers.catalog();
    let select = |name: &str, label: &str, chosen: &str, mut options: Vec<(String, String)>| {
        // The chosen value is added if the menu lacks it, because a link may name something that is not in
        // this config, such as another host's server.
        if options.iter().all(|(value, _)| value != chosen) {
            options.push((chosen.into(), chosen.into()));
        }
        html! {
            select name=(name) aria-label=(label) {
                @for (value, text) in options { option value=(value) selected[value == chosen] { (text::one_line(&text)) } }
            }
        }
    };
    let select_or_any = |name, any: &str, options: Vec<(&str, &str)>| {
        let options = [("", any)].into_iter().chain(options).map(|(value, text)| (value.into(), text.into()));
        select(name, any, view.param(name), options.collect())
    };
    let ranges = RANGES.map(|(name, [english, chinese], ..)| (name.into(), view.t(english, chinese).into()));
    let (chosen_range, ..) = range(view);
    let callers =
        ["local", "anonymous"].into_iter().chain(catalog.settings.http.tokens.keys().map(String::as_str));
    let skipped = page.router.servers.skipped();
    let servers =
        catalog.servers.iter().map(|server| &server.name).chain(skipped.iter().map(|(name, _)| name));
    let mut kinds = vec![(String::new(), view.t("Any outcome", "全部结果").to_owned())];
    for (kind, [english, chinese], _, outcomes) in KINDS {
        kinds.push((kind.into(), view.t(english, chinese).into()));
        let singles = outcomes.iter().filter(|_| outcomes.len() > 1);
        kinds.extend(singles.map(|[name, chinese]| (only(name), format!("– {}", view.t(name, chinese)))));
    }
    let hint = view.t("Tool name", "工具名称");
    html! {
        // Without `autocomplete="off"`, the browser's Back button would restore the menus' last values, which
        // no longer match the rows.
        form.filters role="search" autocomplete="off" {
            (select("range", view.t("Time", "时间"), chosen_range, ranges.into()))
            (select("kind", view.t("Any outcome", "全部结果"), view.param("kind"), kinds))
            (select_or_any("server", view.t("Any server", "全部服务器"), servers.map(|name| (name.as_str(), name.as_str())).collect()))
            (select_or_any("who", view.t("Any caller", "全部调用方"), callers.map(|who| (who, view.who(who))).collect()))
            @if !view.param("script").is_empty() { (select_or_any("script", view.t("Any script", "全部脚本"), Vec::new())) }
            input type="search" name="tool" value=(view.param("tool")) placeholder=(hint) aria-label=(hint);
            button { (view.t("Filter", "筛选")) }
        }
    }
}

fn row(view: &View, entry: &AuditEntry) -> Markup {
    let arguments = text::escape_unprintable(&entry.arguments);
    let start = |bytes| &arguments[..arguments.floor_char_boundary(bytes)];
    html! {
        tr #{ "entry-" (entry.id) } {
            td.fit { (time(entry.at)) }
            td.fit { (text::one_line(view.who(&entry.who))) }
            td {
                code { (text::one_line(&record_label(&entry.name, &entry.server, &entry.tool))) }
                @if !entry.script.is_empty() {
                    br; a.small href=(query([("script", &*entry.script), ("range", view.param("range"))])) { (text::excerpt(&entry.script, 40)) }
                }
            }
            td { span.tag.(kind_of(&entry.outcome).map_or("", |kind| KINDS[kind].2)) { (outcome(view, &entry.outcome)) } }
            td.end data-unit=(view.t("ms", "毫秒")) { @if entry.micros > 0 { (number(entry.micros / 1000)) } }
            td.wide {
                @if arguments.len() <= SUMMARY_BYTES { code.exact { (arguments) } } @else {
                    details {
                        summary { code { (start(SUMMARY_BYTES)) "…" } }
                        pre { (start(SHOWN_BYTES)) }
                        @if arguments.len() > SHOWN_BYTES {
                            a href={ "/arguments" (query([("entry", &*entry.id)])) } target="_blank" { (view.t("This is only the start. See all", "以上仅为开头，查看全部")) }
                        }
                    }
                }
                @if !entry.detail.is_empty() { .muted.small { (text::one_line(&entry.detail)) } }
            }
        }
    }
}

/// Returns an outcome's name in the user's language.
fn outcome(view: &View, outcome: &AuditOutcome) -> String {
    let name = outcome.to_string();
    let known = KINDS.iter().flat_map(|(.., outcomes)| *outcomes).find(|[known, _]| *known == name);
    known.map_or(name, |[english, chinese]| view.t(english, chinese).to_string())
}
