//! The route `/arguments`, which returns the complete arguments of a waiting call or of an audit entry as
//! plain text.

use std::sync::Arc;

use anyhow::{Context, Result};
use axum::{
    extract::{Query, State},
    http::StatusCode,
};
use toolsift_util::text;

use super::{Page, approvals, view::Params};

/// Returns the arguments as they are stored. Only the secrets that were masked at the time of storing are
/// masked.
pub async fn show(State(page): State<Arc<Page>>, Query(params): Query<Params>) -> (StatusCode, String) {
    match page.blocking(move |page| read(page, &params)).await {
        Ok(arguments) => (StatusCode::OK, arguments),
        Err(error) => (StatusCode::NOT_FOUND, format!("{error:#}")),
    }
}

fn read(page: &Page, params: &Params) -> Result<String> {
    const ENDED: &str = "That request has ended.";
    if let Some(id) = params.get("entry") {
        let entry = page.router.history.entry(id)?.context("The audit log has no such entry.")?;
        return Ok(text::escape_unprintable(&entry.arguments));
    }
    let id = params.get("request").map_or("", String::as_str);
    let call = approvals::find_waiting(&page.router, id)?.context(ENDED)?;
    page.router.approvals.arguments(&call)?.context(ENDED)
}
