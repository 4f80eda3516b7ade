//! The meta-tool `read_result`, which returns a slow call's result, a page of a long result, or selected
//! lines.

use serde_json::{Value, json};
use toolsift_protocol::{
    client::Caller,
    tool::meta_names::READ_RESULT,
    wire,
    wire::{Object, Payload},
};
use toolsift_store::State;

use super::{Mistake, job};
use crate::{
    results::{Filter, Flattened, PageLimit, Selection, page_of},
    router::Router,
};

pub const NO_RESULT: &str =
    "There is no such result. Use the id that a reply gave; results are kept for a day.";
const NO_PAGE: &str =
    "There is no such page. Use the id and page that the last page gave; results are kept for a day.";

pub async fn run(router: &Router, caller: &Caller, arguments: &Object) -> Result<Payload, Mistake> {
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
    let selection = Selection { grep, head, tail, context: read_count(arguments, "context")? };
    let filter = Filter::new(&selection)?;
    let unreachable = |error| job::out_of_reach(&error);

    if arguments.get("cancel").is_some_and(|cancel| cancel == true || cancel == "true") {
        router.jobs.cancel(caller, &id).await.map_err(unreachable)?;
    }
    let job = router.jobs.wait(caller, &id, router.call_wait()).await.map_err(unreachable)?;
    let is_done = job.as_ref().is_some_and(|job| job.run.state == State::Done);
    let reply = job.map(|job| job::result(&job, caller));
    let Some(filter) = filter.filter(|_| is_done || reply.is_none()) else {
        // Without a page, a job gives its first reply, and a result that had one goes on from there.
        return match (reply, page) {
            (Some(reply), page) if !is_done || page.is_none_or(|page| page == 1) => Ok(reply),
            (_, page) => Ok(router
                .results
                .page(caller, &id, page.unwrap_or(2))
                .await
                .map_err(unreachable)?
                .ok_or(NO_PAGE)?),
        };
    };
    let kept = router.results.document(caller, &id).await.map_err(unreachable)?;
    let whole = kept.or_else(|| Some(Flattened::of(&reply?).document)).ok_or(NO_RESULT)?;
    let given = wire::object(json!(selection)).into_iter().filter(|(_, value)| !value.is_null());
    let again = [("id".to_owned(), id.into())].into_iter().chain(given).collect();
    let limit = router.result_limit(caller).unwrap_or(PageLimit::NONE);
    let choose = move || page_of(&filter.apply(&whole), again, page.unwrap_or(1), limit);
    Ok(tokio::task::spawn_blocking(choose).await?.ok_or(NO_PAGE)?)
}

fn read_count(arguments: &Object, key: &str) -> Result<Option<usize>, Mistake> {
    let number = match arguments.get(key) {
        None | Some(Value::Null) => return Ok(None),
        Some(Value::String(text)) => text.trim().parse().ok(),
        Some(other) => other.as_f64(),
    };
    let whole = number.filter(|number: &f64| *number >= 0.0 && number.fract() == 0.0);
    let whole = whole.ok_or_else(|| format!("\"{key}\" must be a whole number from 1 up, or left out."))?;
    Ok(Some(whole as usize))
}
