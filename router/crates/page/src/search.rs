//! The Search screen, where the user tries a query, sees how the tools rank, and marks the right tool.

use std::{collections::BTreeSet, sync::Arc};

use anyhow::Result;
use maud::{Markup, html};
use toolsift_core::{
    catalog::Tool,
    meta,
    search::{SearchRequest, SearchResults, ToolHit, Wait},
    tokens,
};

use super::{
    Page, servers,
    view::{View, action, empty, number},
};

pub async fn render(page: &Arc<Page>, view: &View) -> Result<Markup> {
    let query = view.param("q");
    let hint = view.t("What should a tool do?", "想让工具做什么？");
    let results = match query {
        "" => {
            // Start loading the embedding model now, so that the model is ready by the time the user has
            // typed a query.
            let index = page.router.searcher.index();
            tokio::spawn(async move { index.ready(Wait::Briefly).await });
            let prompt = view.t(
                "Type a request as you would to your model, in any language.",
                "像对模型说话那样输入请求，任何语言均可。",
            );
            empty(prompt)
        }
        _ => match meta::preview(&page.router, query).await {
            Ok((reply, found)) => {
                let catalog = page.router.servers.view(&page.router.local);
                let skills = page
                    .router
                    .searcher
                    .fitting_skills(&catalog, SearchRequest::new(query, 1, Wait::Briefly), &found)
                    .await;
                let view = view.clone();
                page.blocking(move |page| Ok(results(page, &view, &reply, &found, &skills))).await?
            }
            Err(error) => html! { p.notice.bad { (error) } },
        },
    };
    Ok(html! {
        h1 { (view.t("Search", "搜索")) }
        (servers::first_steps(page, view))
        form.grow role="search" {
            input type="search" name="q" value=(query) placeholder=(hint) aria-label=(hint) autofocus[query.is_empty()];
            button.primary { (view.t("Search", "搜索")) }
        }
        (results)
    })
}

fn results(page: &Page, view: &View, reply: &str, found: &SearchResults, skills: &[ToolHit]) -> Markup {
    let query = view.param("q");
    let catalog = page.router.servers.catalog();
    let marked = page.router.searcher.tools_marked_for(query);
    let learned = page.router.searcher.tools_learned_for(query);
    let tag = |tool: &Tool| {
        html! {
            @if marked.contains(&tool.id()) { " " span.tag.good { (view.t("marked", "已标记")) } }
            @else if learned.contains(&tool.id()) { " " span.tag.good { (view.t("learned", "已学习")) } }
        }
    };
    let teach = |tool: &Tool| {
        let id = tool.id();
        html! {
            form method="post" {
                (action("teach", &tool.name)) input type="hidden" name="text" value=(query);
                @if marked.first() != Some(&id) { button { (view.t("This is right", "就是它")) } " " }
                @if marked.contains(&id) || learned.contains(&id) { button name="choice" value="forget" { (view.t("Forget", "忘记")) } }
            }
        }
    };
    let taught: BTreeSet<_> = marked.iter().chain(&learned).collect();
    let unranked = taught.into_iter().filter(|id| found.hits.iter().all(|hit| hit.tool.id() != **id));
    let best =
        found.hits.iter().filter(|hit| hit.evidence.is_some()).map(|hit| hit.score).fold(0.5, f32::max);
    let other = view.t("The right tool's name, if it is not above", "若上面没有，输入正确工具的名称");
    html! {
        #verdict {
            @if let Some(reason) = &found.degraded { p.notice.warn { (view.t("Words alone rank for now: ", "暂时主要按字面匹配排序：")) (page.masked(&reason.to_string())) } }
            @else if !found.confident { p.notice.warn { (view.t("Nothing fits well, and the model is told so.", "没有很合适的工具，模型也会得知这一点。")) } }
            @else if found.is_unsure { p.notice { (view.t("No tool is a sure match, and the model is told so.", "没有十分确定的匹配，模型也会得知这一点。")) } }
        }
        .columns {
            section {
                @if !skills.is_empty() {
                    h2 { (view.t("Skills", "技能")) }
                    @for ToolHit { tool, .. } in skills {
                        .card #{ "hit-" (tool.name) } {
                            h3 { code { (tool.name) } }
                            p.muted { (page.without_secrets(&tool.summary(160))) }
                            @if let Some(skill) = &tool.skill { p.signals { (page.without_secrets(&skill.location().1)) } }
                        }
                    }
                }
                h2 { (view.t("Ranking", "匹配结果")) }
                ol.hits {
                    @for hit in &found.hits {
                        li.card #{ "hit-" (hit.tool.name) } {
                            .heading {
                                h3 { code { (hit.tool.label()) } (tag(&hit.tool)) }
                                (teach(&hit.tool))
                            }
                            p.muted { (page.without_secrets(&hit.tool.summary(160))) }
                            (evidence(view, hit, best))
                        }
                    }
                }
                @for tool in unranked.filter_map(|id| catalog.with_id(id)) {
                    .card.heading { span { code { (tool.label()) } (tag(tool)) } (teach(tool)) }
                }
                form #other.grow method="post" {
                    input type="hidden" name="action" value="teach"; input type="hidden" name="text" value=(query);
                    input name="subject" required placeholder=(other) aria-label=(other) autocomplete="off";
                    button { (view.t("Teach", "设为正确答案")) }
                }
            }
            section {
                h2 { (view.t("What the model would get", "模型将收到的内容")) " " span.muted { (number(tokens::count(reply))) (view.t(" tokens", " token")) } }
                pre #reply { (page.without_secrets(reply)) }
            }
        }
    }
}

/// Renders a hit's score as a bar and as the sum of its ranking signals. A score of `best` fills the bar.
fn evidence(view: &View, hit: &ToolHit, best: f32) -> Markup {
    if hit.is_marked {
        return html! { p.signals { (view.t("You marked it as right for this request.", "你已将它标记为该请求的正确工具。")) } };
    }
    let Some(evidence) = hit.evidence else {
        return html! { p.signals { (view.t("The request names it.", "请求中直接写出了它的名称。")) } };
    };
    let signals = [
        (view.t("meaning", "语义"), "meaning", evidence.meaning),
        (view.t("words", "字面"), "words", evidence.words),
        (view.t("name", "名称"), "name", evidence.name),
        (view.t("learned", "学习所得"), "learned", evidence.learned),
        (view.t("clause", "分句"), "other", evidence.clause),
        (view.t("product", "产品名"), "other", evidence.product),
        (view.t("deprecated", "已弃用"), "other", evidence.deprecated),
    ];
    let signals: Vec<_> = signals.into_iter().filter(|(.., value)| value.abs() >= 0.005).collect();
    // Negative signals get no segment. The positive segments are scaled down instead, so that the bar's
    // length matches the score.
    let gained: f32 = signals.iter().map(|(.., value)| value.max(0.0)).sum();
    let scale = 100.0 * hit.score.max(0.0) / best / gained.max(f32::EPSILON);
    let bars = signals.iter().scan(0.0, |end, (_, class, value)| {
        let width = value.max(0.0) * scale;
        Some((class, std::mem::replace(end, *end + width), width))
    });
    html! {
        svg.bar viewBox="0 0 100 1" preserveAspectRatio="none" aria-hidden="true" {
            @for (class, x, width) in bars { rect.(class) x=(x) width=(width) height="1" {} }
        }
        p.signals {
            b { (format!("{:.2}", hit.score)) " =" }
            @for (label, class, value) in &signals { span.key.(class) { (label) (format!(" {value:+.2}")) } }
            @if !hit.matched.is_empty() { span.muted { (view.t("matched terms: ", "匹配的词元：")) (hit.matched.join(", ")) } }
        }
    }
}
