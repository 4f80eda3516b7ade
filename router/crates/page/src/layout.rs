//! The HTML around every screen: the document's head, the navigation bar and the message area.

use axum::response::Html;
use maud::{DOCTYPE, Markup, html};

use super::{
    screen::{Screen, Summary},
    view::View,
};

fn document(view: &View, title: &str, body: Markup) -> Html<String> {
    let document = html! {
        (DOCTYPE)
        html lang=(view.t("en", "zh-Hans")) data-theme=[view.theme] {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · toolsift" }
                link rel="icon" href="/icon.svg";
                link rel="stylesheet" href="/page.css";
                script type="module" src="/page.js" {}
            }
            body { (body) }
        }
    };
    Html(document.into_string())
}

/// Renders the empty frame that a browser gets when it navigates to any screen. The frame holds no data; its
/// script fetches the screen, sending the key.
pub fn frame(view: &View) -> Html<String> {
    let body = html! {
        #live { main #main tabindex="-1" {} }
        #messages {
            p #offline.notice.bad role="alert" hidden {
                (view.t("toolsift has stopped, or this login has ended. For a new link, run ", "toolsift 已停止，或登录已失效。要获取新链接，请运行 "))
                code { "toolsift ui" }
            }
            p #said role="status" {}
        }
    };
    document(view, "…", body)
}

/// Renders a whole screen: the navigation bar, followed by `content`.
pub fn screen(view: &View, current: Screen, summary: &Summary, content: Markup) -> Html<String> {
    let count = if summary.waiting > 0 { format!("({}) ", summary.waiting) } else { String::new() };
    let body = html! {
        #live data-stamp=(summary.stamp) {
            a.skip href="#main" { (view.t("Skip to content", "跳到正文")) }
            header {
                span.brand { img src="/icon.svg" alt="" width="22" height="22"; "toolsift" }
                nav aria-label=(view.t("Screens", "页面")) {
                    @for screen in Screen::ALL {
                        a href=(screen.path()) aria-current=[(screen == current).then_some("page")] {
                            (screen.title(view))
                            @if screen == Screen::Approvals && summary.waiting > 0 { " " span.count { (summary.waiting) } }
                        }
                    }
                }
                button.quiet data-language=(view.t("zh", "en")) lang=(view.t("zh-Hans", "en")) { (view.t("中文", "English")) }
                button.quiet #theme { (view.t("Light / dark", "浅色 / 深色")) }
            }
            main #main tabindex="-1" { (content) }
        }
    };
    document(view, &format!("{count}{}", current.title(view)), body)
}

pub fn logged_out(view: &View) -> Html<String> {
    let title = view.t("Not logged in", "尚未登录");
    let body = html! {
        main {
            h1 { (title) }
            p {
                (view.t(
                    "A link logs in once, within two minutes. For a new one, run this in a terminal, or press Enter where it runs: ",
                    "登录链接只能使用一次，两分钟内有效。要获取新链接，请在终端运行以下命令；若已在运行，按回车即可：",
                ))
                code { "toolsift ui" }
            }
        }
    };
    document(view, title, body)
}
