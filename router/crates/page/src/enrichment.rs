//! The card on the Servers screen that offers to have the user's agent write phrasings, as `toolsift enrich`
//! does, and the background task that its button starts.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use maud::{Markup, html};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use toolsift_core::catalog::Catalog;
use toolsift_eval::{
    batch::{self, Batch, Pace, Progress},
    enrich,
    language_model::{LanguageModel, installed_agents},
};
use toolsift_store::StoredPhrasings;

use super::{
    Page,
    background::CatalogCache,
    view::{View, action, number},
};

#[derive(Default)]
pub struct Enrichment {
    /// The phrasings keys of the tools that the phrasebook does not cover.
    uncovered: CatalogCache<Vec<String>>,
    latest: Mutex<Option<Attempt>>,
    /// Cancelling this token stops the latest attempt.
    stop: Mutex<CancellationToken>,
}

/// The state of the work that one press of the button started.
#[derive(Clone, Hash)]
pub struct Attempt {
    is_running: bool,
    total: usize,
    stored: usize,
    last_problem: Option<String>,
}

impl Page {
    /// Returns a value that changes when the card does, apart from changes to the store.
    pub(super) fn enrichment_stamp(self: &Arc<Self>) -> (Option<usize>, Option<Attempt>) {
        (self.uncovered_keys().map(|keys| keys.len()), self.enrichment.latest.lock().clone())
    }

    fn uncovered_keys(self: &Arc<Self>) -> Option<Arc<Vec<String>>> {
        self.enrichment.uncovered.get(&self.router, |catalog: &Catalog| {
            let positions = enrich::tools_without_phrasings(catalog, &StoredPhrasings::new(), |_| true);
            positions.into_iter().map(|position| catalog.phrasings_key(&catalog.tools[position])).collect()
        })
    }

    /// Starts writing phrasings with the installed agent of the host called `host`. The page runs only the
    /// presets, and never a command line that a request gives it.
    pub(super) fn start_enriching(self: &Arc<Self>, host: &str, view: &View) -> Result<&'static str> {
        let agent = installed_agents().into_iter().find(|agent| agent.host.name == host);
        let agent = agent.context(view.t("That agent is not installed.", "未安装该智能体。"))?;
        let catalog = self.router.servers.view(&self.router.local);
        let lacking =
            enrich::tools_without_phrasings(&catalog, &self.router.searcher.own_phrasings()?, |_| true);
        let batches = batch::batches(&catalog, &lacking, enrich::BATCH_TOOLS);

        let mut latest = self.enrichment.latest.lock();
        let is_running = latest.as_ref().is_some_and(|attempt| attempt.is_running);
        ensure!(!is_running, view.t("Phrasings are being written already.", "已经在补写说法。"));
        *latest = Some(Attempt { is_running: true, total: lacking.len(), stored: 0, last_problem: None });
        let stop = CancellationToken::new();
        *self.enrichment.stop.lock() = stop.clone();
        tokio::spawn(self.clone().enrich(LanguageModel::Agent(Box::new(agent)), batches, stop));
        Ok(view.t("Started.", "已开始。"))
    }

    pub(super) fn stop_enriching(&self, view: &View) -> &'static str {
        self.enrichment.stop.lock().cancel();
        view.t("Stopped.", "已停止。")
    }

    async fn enrich(self: Arc<Self>, model: LanguageModel, batches: Vec<Batch>, stop: CancellationToken) {
        let report = |progress: Progress| {
            self.update_attempt(|attempt| match progress {
                Progress::Written(count) => attempt.stored += count,
                Progress::Failed(_, problem) => attempt.last_problem = Some(problem.to_owned()),
            });
        };
        let work = enrich::write_phrasings(&self.router, &model, batches, Pace::DEFAULT, report);
        let outcome = stop.run_until_cancelled(work).await;
        self.update_attempt(|attempt| {
            attempt.is_running = false;
            if let Some(Err(error)) = outcome {
                attempt.last_problem = Some(format!("{error:#}"));
            }
        });
    }

    fn update_attempt(&self, change: impl FnOnce(&mut Attempt)) {
        if let Some(attempt) = &mut *self.enrichment.latest.lock() {
            change(attempt);
        }
    }
}

/// Renders the card. Renders nothing if every tool has phrasings, and the page has written none.
pub fn render(page: &Arc<Page>, view: &View) -> Result<Markup> {
    let attempt = page.enrichment.latest.lock().clone();
    let written = page.router.searcher.own_phrasings()?;
    let uncovered = page.uncovered_keys().unwrap_or_default();
    let lacking = uncovered.iter().filter(|key| !written.contains_key(*key)).count();
    let is_running = attempt.as_ref().is_some_and(|attempt| attempt.is_running);
    Ok(html! {
        @if lacking > 0 || attempt.is_some() {
            section #enrich.card {
                h2 { (view.t("Phrasings", "说法")) }
                @if let Some(attempt) = &attempt { (progress(view, attempt)) }
                @if lacking > 0 && !is_running { (offer(view, lacking)) }
            }
        }
    })
}

fn progress(view: &View, attempt: &Attempt) -> Markup {
    let stored = number(attempt.stored);
    let total = number(attempt.total);
    html! {
        #enrich-progress.inline {
            @if attempt.is_running { span.tag.good { (view.t("writing", "补写中")) } }
            (view.t(format!("Stored phrasings for {stored} of {total} tools."), format!("已为 {total} 个工具中的 {stored} 个保存说法。")))
            @if attempt.is_running {
                form method="post" { (action("stop-enriching", "")) button.quiet { (view.t("Stop", "停止")) } }
            }
        }
        @if let Some(problem) = &attempt.last_problem { pre #enrich-problem.bad { (problem) } }
    }
}

fn offer(view: &View, lacking: usize) -> Markup {
    let lacking = number(lacking);
    html! {
        p { (view.t(
            format!("Tools without phrasings (example requests): {lacking}. Everyday words find them less often, and toolsift can ask a language model to write some."),
            format!("有 {lacking} 个工具没有说法（示例请求），用日常用语较难搜到。toolsift 可以请语言模型补写。"),
        )) }
        p { (view.t(enrich::WHAT_IS_SENT, "发送的内容是每个工具的名称、描述和参数，以及所属服务器和相邻工具的名称，其中的凭据会被遮盖。不会发送任何查询、调用或结果。")) }
        @for agent in installed_agents() {
            @let host = agent.host.name;
            form #{ "enrich-with-" (host) } .inline method="post" {
                (action("enrich", host))
                button { (view.t(format!("Write them with {host}"), format!("用 {host} 补写"))) }
                span.muted { (view.t(
                    format!("The descriptions go to {}.", agent.recipient()),
                    format!("内容会发往 {}，或你在 {host} 中设置的服务商。{host} 使用你的账号运行，其工具和 MCP 服务器均已关闭。", agent.preset.vendor),
                )) }
            }
        }
        p.muted {
            (view.t("To use any other model, or to preview what is sent with --dry-run, run ", "要选用其他模型，或用 --dry-run 先查看将发送的全部内容，请使用 "))
            code { "toolsift enrich" }
        }
    }
}
