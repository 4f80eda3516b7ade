//! The section of the Servers screen that shows the daemon, as the daemon itself reports.

use maud::{Markup, html};
use toolsift_relay::{ClientStatus, DaemonReport};
use toolsift_util::text::one_line;

use super::{
    Page,
    view::{View, time},
};

/// Asks the running daemons of the page's config for their state. Blocks until they answer.
pub fn reports(page: &Page) -> Vec<DaemonReport> {
    let Some(config) = page.router.servers.config_path() else { return Vec::new() };
    tokio::runtime::Handle::current().block_on(toolsift_relay::reports(Some(&config)))
}

/// Renders nothing if the config leaves the daemon off and no daemon is running.
pub fn render(page: &Page, view: &View) -> Markup {
    let reports = reports(page);
    html! {
        @if page.router.servers.catalog().settings.daemon || !reports.is_empty() {
            section #daemon {
                h2 { (view.t("Daemon", "后台进程")) }
                @if reports.is_empty() {
                    p {
                        span.tag { (view.t("not running", "未运行")) } " "
                        span.muted { (view.t("It starts when a window or a command needs it.", "窗口或命令需要时会自动启动。")) }
                    }
                }
                @for report in &reports { (daemon(view, report)) }
            }
        }
    }
}

fn daemon(view: &View, DaemonReport { pid, answers, status, .. }: &DaemonReport) -> Markup {
    html! {
        p {
            @if *answers { span.tag.good { (view.t("running", "运行中")) } }
            @else { span.tag.bad { (view.t("not answering", "无响应")) } }
            span.muted {
                @if let Some(pid) = pid { " pid " (pid) }
                @if *answers { (view.t(", since ", "，启动于 ")) (time(status.started)) }
            }
        }
        @if !status.windows.is_empty() || !status.sessions.is_empty() {
            .scroll { table {
                thead { tr {
                    @for heading in view.t(
                        ["Client", "Folder", "Its own servers", "Shared servers"],
                        ["客户端", "目录", "独占的服务器", "共享的服务器"],
                    ) { th { (heading) } }
                } }
                tbody {
                    @for window in &status.windows { (row(view.t("window", "窗口"), window)) }
                    @for session in &status.sessions { (row(view.t("shell session", "终端会话"), session)) }
                }
            } }
        }
    }
}

fn row(kind: &str, client: &ClientStatus) -> Markup {
    let label = client.name.clone().or(client.pid.map(|pid| pid.to_string())).unwrap_or_default();
    html! {
        tr {
            th scope="row" { (kind) " " (one_line(&label)) }
            td { code { (one_line(&client.folder)) } }
            td { (one_line(&client.own.join(", "))) }
            td { (one_line(&client.shared.join(", "))) }
        }
    }
}
