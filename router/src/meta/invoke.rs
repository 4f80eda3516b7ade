//! Reading what a model sent to `call_tool`. Nothing that it sent is ever dropped.

use super::{Mistake, into_fields};
use crate::{
    base::text::excerpt,
    call::{Call, Via},
    client::Caller,
    router::Router,
    wire::{Json, Object, Payload},
};

const NAME_KEYS: [&str; 4] = ["tool_name", "toolName", "tool", "name"];
/// What models write in place of `arguments`.
const ALIASES: [&str; 4] = ["args", "params", "parameters", "input"];
const SHAPE: &str = r#"Send {"name": "server__tool", "arguments": {…}}, with all the tool's own arguments inside "arguments"."#;

pub async fn read(
    router: &Router,
    caller: &Caller,
    mut fields: Payload,
    rest: Object,
    via: Via,
) -> Result<Call, Mistake> {
    let mut name = take_name(&mut fields);
    // The whole call, one level too deep.
    if name.is_none() && fields.keys().len() == 1 {
        fields = fields.take("arguments").and_then(into_fields).unwrap_or_default();
        name = take_name(&mut fields);
    }
    let name = name.ok_or_else(|| format!("The tool's name is missing. {SHAPE}"))?;
    let key = fields.take("idempotency_key").filter(|key| !key.is_null());
    let key = key.map(|key| key.string().unwrap_or_else(|| key.normalized().text().to_owned()));
    let given = match fields.take("arguments") {
        Some(arguments) => arguments,
        None => take_under_alias(router, caller, &name, &mut fields).await.unwrap_or_default(),
    };
    let arguments = if fields.is_empty() {
        given
    } else if given.is_null() || given.fields().is_some_and(|own| own.is_empty()) {
        // The tool's arguments stand beside its name.
        Json::of(&fields)
    } else {
        let strays = excerpt(&fields.keys().collect::<Vec<_>>().join(", "), 200);
        return Err(format!("It is unclear what these are for: {strays}. {SHAPE}").into());
    };
    Ok(Call { rest, key, ..Call::new(name, arguments, via) })
}

/// Takes the only field if it is an alias of `arguments`, and not a parameter of the tool.
async fn take_under_alias(
    router: &Router,
    caller: &Caller,
    name: &str,
    fields: &mut Payload,
) -> Option<Json> {
    let holds_object = |alias: &&str| fields.json(alias).is_some_and(Json::is_object);
    let alias = ALIASES.into_iter().find(holds_object).filter(|_| fields.keys().len() == 1)?;
    let tool = router.calls.resolve(caller, name).await?;
    if tool.definition.checker().mentions(alias) { None } else { fields.take(alias) }
}

fn take_name(fields: &mut Payload) -> Option<String> {
    let names_a_tool = |key: &&str| fields.get::<String>(key).is_some_and(|name| !name.trim().is_empty());
    // Beside "tool_name", a "name" is more likely the tool's own argument.
    let exposed =
        Some("name").filter(|key| fields.get::<String>(key).is_some_and(|name| name.contains("__")));
    let key = exposed.or_else(|| NAME_KEYS.into_iter().find(names_a_tool))?;
    fields.take(key)?.string()
}
