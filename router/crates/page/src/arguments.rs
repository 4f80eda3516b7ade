//! The whole arguments of a waiting call or of an audit entry, as plain text.

use std::sync::Arc;

use anyhow::{Context, Result};
use axum::{
    extract::{Query, State},
    http::StatusCode,
};
use toolsift_util::text;

use super::{Page, view::Params};

/// They are shown as they are stored, and so with the secrets masked that were masked then.
pub async fn show(State(page): State<Arc<Page>>, Query(params): Query<Params>) -> (StatusCode, String) {
    let read = page.blocking(move |page| match params.get("entry") {
        Some(id) => of_entry(page, id),
        None => of_request(page, params.get("request").map_or("", String::as_str)),
    });
    read.await
        .map_or_else(|error| (StatusCode::NOT_FOUND, format!("{error:#}")), |text| (StatusCode::OK, text))
}

fn of_entry(page: &Page, id: &str) -> Result<String> {
    let entry = page.router.history.entry(id)?.context("The audit log has no such entry.")?;
    Ok(text::escape_unprintable(&entry.arguments))
}

fn of_request(page: &Page, id: &str) -> Result<String> {
    let approvals = &page.router.approvals;
    let call = approvals.waiting()?.into_iter().find(|call| call.id() == id);
    let arguments = call.map(|call| approvals.arguments(&call)).transpose()?.flatten();
    arguments.context("That request has ended.")
}
