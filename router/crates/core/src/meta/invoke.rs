//! Extracts the inner call from the arguments of `call_tool` or `call_read_only_tool`. Common misplacements
//! by models are accepted, but no argument is ever dropped.

use toolsift_protocol::{
    client::Caller,
    tool::meta_names,
    wire::{Json, Payload},
};
use toolsift_util::text::excerpt;

use super::{UsageError, into_fields};
use crate::{
    call::{Call, CallError, Via},
    router::Router,
};

const NAME_KEYS: [&str; 4] = ["tool_name", "toolName", "tool", "name"];
/// The keys that models write by mistake in place of `arguments`.
const ALIASES: [&str; 4] = ["args", "params", "parameters", "input"];
const USAGE: &str = r#"Send {"name": "server__tool", "arguments": {…}}, with all the tool's own arguments inside "arguments"."#;

/// Returns the call that `fields`, the arguments of a call meta-tool, describe.
pub async fn unwrap_call(
    router: &Router,
    caller: &Caller,
    mut fields: Payload,
    via: Via,
) -> Result<Call, UsageError> {
    let mut name = take_name(&mut fields);
    // The model may have nested the whole call, name included, inside "arguments".
    if name.is_none() && fields.keys().len() == 1 {
        fields = fields.remove("arguments").and_then(into_fields).unwrap_or_default();
        name = take_name(&mut fields);
    }
    let name = name.ok_or_else(|| format!("The tool's name is missing. {USAGE}"))?;
    let key = fields.remove("idempotency_key").filter(|key| !key.is_null());
    let key = key.map(|key| key.string().unwrap_or_else(|| key.normalized().text().to_owned()));
    let given = fields.remove("arguments").unwrap_or_default();
    let arguments = if fields.is_empty() {
        given
    } else if given.is_null() || given.fields().is_some_and(|own| own.is_empty()) {
        read_beside_name(router, caller, &name, fields).await?
    } else {
        return Err(unclear(&fields));
    };
    Ok(Call { key, ..Call::new(name, arguments, via) })
}

fn unclear(fields: &Payload) -> UsageError {
    let strays = excerpt(&fields.keys().collect::<Vec<_>>().join(", "), 200);
    format!("It is unclear what these are for: {strays}. {USAGE}").into()
}

/// Interprets `fields` that a model sent next to the tool's name: as the tool's arguments, or as one alias
/// such as "args" that holds them. Fails if both readings are possible.
async fn read_beside_name(
    router: &Router,
    caller: &Caller,
    name: &str,
    mut fields: Payload,
) -> Result<Json, UsageError> {
    let Some(tool) = router.calls.resolve(caller, name).await else {
        // The tool is unknown, but may appear before the call is made. The alias must not then reach the tool
        // as a parameter.
        let has_alias = ALIASES.into_iter().any(|alias| fields.json(alias).is_some_and(Json::is_object));
        if has_alias && !meta_names::ALL.contains(&name) {
            let unknown = CallError::Unknown { name: name.to_owned(), nearest: Vec::new(), withheld: None };
            return Err(format!("{unknown} {USAGE}").into());
        }
        return Ok(Json::new(&fields));
    };
    let checker = tool.definition.checker();
    for key in NAME_KEYS.into_iter().filter(|key| !checker.declares_property(key)) {
        if let Some(other) = fields.get::<String>(key)
            && router.calls.resolve(caller, &other).await.is_some()
        {
            return Err(unclear(&fields));
        }
    }
    let held_by = |alias: &'static str| {
        let value =
            fields.json(alias).filter(|value| !value.is_null() && !checker.declares_property(alias))?;
        Some((alias, into_fields(value.clone())?))
    };
    let Some((alias, held)) = ALIASES.into_iter().find_map(held_by) else { return Ok(Json::new(&fields)) };
    // A tool that declares no parameters might accept one with the alias's name, so the call is ambiguous.
    if fields.keys().len() > 1 || (checker.is_free_form() && !held.is_empty()) {
        return Err(unclear(&fields));
    }
    Ok(fields.remove(alias).unwrap_or_default())
}

/// Removes the tool's name from `fields`, and returns it.
fn take_name(fields: &mut Payload) -> Option<String> {
    let names_a_tool = |key: &&str| fields.get::<String>(key).is_some_and(|name| !name.trim().is_empty());
    // If a key such as "tool_name" is present, "name" is probably the tool's own argument, unless it has a
    // server's prefix.
    let exposed =
        Some("name").filter(|key| fields.get::<String>(key).is_some_and(|name| name.contains("__")));
    let key = exposed.or_else(|| NAME_KEYS.into_iter().find(names_a_tool))?;
    fields.remove(key)?.string()
}
