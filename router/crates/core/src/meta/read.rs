//! The meta-tool `read_result`, which returns a slow call's result, a page of a long result, or selected
//! lines.

use serde_json::{Value, json};
use toolsift_protocol::{
    client::Caller,
    tool::meta_names::READ_RESULT,
    wire::{self, Json, Object, Payload},
};
use toolsift_store::RunState;

use super::{UsageError, into_fields, whole_number};
use crate::{
    jobs::reply,
    results::{Flattened, LineFilter, LineSelection, PageLimit, page_of},
    router::Router,
};

pub const NO_RESULT: &str =
    "There is no such result. Use the id that a reply gave; results are kept for a day.";
const NO_PAGE: &str =
    "There is no such page. Use the id and page that the last page gave; results are kept for a day.";

pub async fn run(router: &Router, caller: &Caller, arguments: Json) -> Result<Payload, UsageError> {
    let arguments = &into_fields(arguments).and_then(|fields| fields.to_object().ok()).unwrap_or_default();
    let id = arguments.get("id").and_then(Value::as_str).map(|id| id.trim().replace('\0', ""));
    let id = id.ok_or_else(|| {
        format!("{READ_RESULT} needs \"id\", as the reply that left something to read gave it.")
    })?;
    let page = read_count(arguments, "page")?.map(|page| page.max(1));
    // A model that must fill in every argument sends 0 for one that it does not want, so 0 counts as absent.
    let head = read_count(arguments, "head")?.filter(|lines| *lines > 0);
    let tail = read_count(arguments, "tail")?.filter(|lines| *lines > 0);
    let grep = match arguments.get("grep") {
        None | Some(Value::Null) => None,
        Some(Value::String(pattern)) => Some(pattern.clone()).filter(|pattern| !pattern.is_empty()),
        Some(number @ Value::Number(_)) => Some(number.to_string()),
        Some(_) => return Err("\"grep\" must be one regular expression, such as \"ERROR|WARN\".".into()),
    };
    let selection = LineSelection { grep, head, tail, context: read_count(arguments, "context")? };
    let filter = LineFilter::new(&selection)?;
    let store_error = |error| reply::store_unreachable(&error);

    if arguments.get("cancel").is_some_and(|cancel| cancel == true || cancel == "true") {
        router.jobs.cancel(caller, &id).await.map_err(store_error)?;
    }
    let job = router.jobs.wait(caller, &id, router.call_wait()).await.map_err(store_error)?;
    let is_done = job.as_ref().is_some_and(|job| job.run.state == RunState::Done);
    let first_reply = job.map(|job| reply::result(&job, caller));
    let Some(filter) = filter.filter(|_| is_done || first_reply.is_none()) else {
        if let Some(first_reply) = first_reply.filter(|_| !is_done || page.is_none_or(|page| page == 1)) {
            return Ok(first_reply);
        }
        // If the id is not a job's, the call's own reply carried page 1, so the default is page 2.
        let stored = router.results.page(caller, &id, page.unwrap_or(2)).await.map_err(store_error)?;
        return Ok(stored.ok_or(NO_PAGE)?);
    };
    let stored = router.results.document(caller, &id).await.map_err(store_error)?;
    let whole = stored.or_else(|| Some(Flattened::new(&first_reply?).document)).ok_or(NO_RESULT)?;
    let given = wire::object(json!(selection)).into_iter().filter(|(_, value)| !value.is_null());
    let next_arguments = [("id".to_owned(), id.into())].into_iter().chain(given).collect();
    let limit = router.result_limit(caller).unwrap_or(PageLimit::NONE);
    let choose = move || page_of(&filter.apply(&whole), next_arguments, page.unwrap_or(1), limit);
    Ok(tokio::task::spawn_blocking(choose).await?.ok_or(NO_PAGE)?)
}

fn read_count(arguments: &Object, key: &str) -> Result<Option<usize>, UsageError> {
    let Some(value) = arguments.get(key).filter(|value| !value.is_null()) else { return Ok(None) };
    let invalid = || format!("\"{key}\" must be a whole number from 1 up, or left out.");
    Ok(Some(whole_number(value).ok_or_else(invalid)?))
}
