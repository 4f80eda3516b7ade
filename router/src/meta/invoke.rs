//! Reading what a model sent to `call_tool`. Nothing that it sent is ever dropped.

use serde_json::Value;

use super::{Mistake, as_object};
use crate::{
    base::text::excerpt,
    call::{Call, Via},
    wire::Object,
};

const NAME_KEYS: [&str; 4] = ["tool_name", "toolName", "tool", "name"];
const ARGUMENT_KEYS: [&str; 5] = ["arguments", "args", "params", "parameters", "input"];
const SHAPE: &str = r#"Send {"name": "server__tool", "arguments": {…}}, with all the tool's own arguments inside "arguments"."#;

pub fn read(mut fields: Object, rest: Object, via: Via) -> Result<Call, Mistake> {
    let mut name = take_name(&mut fields);
    // The whole call, one level too deep.
    if name.is_none() && fields.len() == 1 {
        fields = fields.shift_remove("arguments").and_then(as_object).unwrap_or_default();
        name = take_name(&mut fields);
    }
    let name = name.ok_or_else(|| format!("The tool's name is missing. {SHAPE}"))?;
    let key = match fields.shift_remove("idempotency_key") {
        None | Some(Value::Null) => None,
        Some(Value::String(key)) => Some(key),
        Some(other) => Some(other.to_string()),
    };
    let given = ARGUMENT_KEYS.into_iter().find(|key| match fields.get(*key) {
        Some(value) => *key == "arguments" || (value.is_object() && fields.len() == 1),
        None => false,
    });
    let arguments = given.and_then(|key| fields.shift_remove(key)).unwrap_or_default();
    if given.is_some() {
        fields.retain(|_, value| !value.is_null());
    }
    let arguments =
        match (fields.is_empty(), arguments.is_null() || arguments.as_object().is_some_and(Object::is_empty))
        {
            (true, _) => arguments,
            // The tool's arguments, beside the name.
            (false, true) => fields.into(),
            (false, false) => {
                let strays = excerpt(&fields.keys().cloned().collect::<Vec<_>>().join(", "), 200);
                return Err(format!("It is unclear what these are for: {strays}. {SHAPE}").into());
            }
        };
    Ok(Call { name, arguments, rest, via, key })
}

fn take_name(fields: &mut Object) -> Option<String> {
    let names_a_tool =
        |key: &&str| fields.get(*key).and_then(Value::as_str).is_some_and(|name| !name.trim().is_empty());
    // Beside "tool_name", a "name" is more likely the tool's own argument.
    let exposed = Some("name")
        .filter(|key| fields.get(*key).and_then(Value::as_str).is_some_and(|name| name.contains("__")));
    let key = exposed.or_else(|| NAME_KEYS.into_iter().find(names_a_tool))?;
    fields.shift_remove(key)?.as_str().map(str::to_owned)
}
