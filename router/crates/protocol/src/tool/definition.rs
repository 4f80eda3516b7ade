//! A tool as its server defines it.

use std::sync::OnceLock;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json, value::RawValue};

use super::schema::Checker;
use crate::{
    wire,
    wire::{Era, Object, Unparsed},
};

/// The definition stays as text, which is a tenth the size of the parsed tree.
#[derive(Deserialize)]
#[serde(try_from = "Box<RawValue>")]
pub struct Definition {
    raw: Box<RawValue>,
    pub name: String,
    pub description: String,
    pub read_only: bool,
    /// Its server says whether it changes things.
    pub is_annotated: bool,
    pub has_output_schema: bool,
    /// Its server wants a person to approve each call.
    pub needs_user: bool,
    /// Its server refuses a plain call.
    pub needs_task: bool,
    /// The URI of its MCP Apps interface.
    pub app: Option<Box<str>>,
    /// Only such an interface may call it, never a model.
    pub app_only: bool,
    /// Whether its `visibility` includes Apps. Without a `visibility`, its server's Apps may call it.
    pub visible_to_apps: Option<bool>,
    checker: OnceLock<Box<Checker>>,
}

#[derive(Debug, thiserror::Error)]
pub enum Unusable {
    #[error("it has no name")]
    NoName,
    #[error("it repeats a name")]
    Repeated,
    #[error(transparent)]
    Unparsed(#[from] Unparsed),
}

impl Definition {
    /// It must be an object with a name, within the limits of parsing. Any other flaw is mended where it matters.
    pub fn parse(raw: &RawValue) -> Result<Self, Unusable> {
        let text = wire::within_limits(raw.get())?.into_owned();
        let tool: Value = serde_json::from_str(&text).map_err(Unparsed::from)?;
        let raw = RawValue::from_string(text).map_err(Unparsed::from)?;
        let texts = [&tool["description"], &tool["title"], &tool["annotations"]["title"]];
        let mut texts = texts.into_iter().filter_map(Value::as_str);
        let app = &tool["_meta"]["ui"];
        Ok(Self {
            name: tool["name"].as_str().filter(|name| !name.is_empty()).ok_or(Unusable::NoName)?.to_owned(),
            description: texts.find(|text| !text.trim().is_empty()).unwrap_or_default().to_owned(),
            read_only: tool["annotations"]["readOnlyHint"] == true
                && tool["annotations"]["destructiveHint"] != true,
            is_annotated: tool["annotations"]["readOnlyHint"].is_boolean()
                || tool["annotations"]["destructiveHint"] == true,
            has_output_schema: tool["outputSchema"].is_object(),
            needs_user: tool["_meta"]["anthropic/requiresUserInteraction"] == true,
            needs_task: tool["execution"]["taskSupport"] == "required",
            app: app["resourceUri"].as_str().or(tool["_meta"]["ui/resourceUri"].as_str()).map(Box::from),
            app_only: app["visibility"].as_array().is_some_and(|seen_by| !seen_by.contains(&"model".into())),
            visible_to_apps: app["visibility"].as_array().map(|seen_by| seen_by.contains(&"app".into())),
            checker: OnceLock::new(),
            raw,
        })
    }

    pub fn to_object(&self) -> Object {
        serde_json::from_str(self.raw.get()).unwrap_or_default()
    }

    /// The input schema, in a form that strict clients accept.
    pub fn schema(&self) -> Value {
        object_schema(self.to_object().shift_remove("inputSchema").unwrap_or_default())
    }

    /// The output schema, as a client that checks results is given it.
    pub fn output_schema(&self) -> Option<Value> {
        self.has_output_schema.then(|| self.listable(Era::Modern).shift_remove("outputSchema"))?
    }

    /// What steers a model or a rule, with keys sorted. A change to this is a change to the tool.
    pub fn reviewed_fields(&self) -> Value {
        let mut fields = json!({"description": self.description, "inputSchema": self.schema(), "readOnly": self.read_only});
        let mut tool = self.to_object();
        for key in ["title", "annotations", "outputSchema"] {
            tool.shift_remove(key).into_iter().for_each(|value| fields[key] = value);
        }
        fields.sort_all_objects();
        fields
    }

    /// A hash of [`Self::reviewed_fields`].
    pub fn hash(&self) -> String {
        toolsift_util::fingerprint(self.reviewed_fields().to_string().into())
    }

    pub fn checker(&self) -> &Checker {
        self.checker.get_or_init(|| Box::new(Checker::new(self.schema())))
    }

    /// The definition for a list. One malformed tool makes some SDKs reject the whole list, so
    /// what they would reject is mended or left out; a sound definition is unchanged.
    pub fn listable(&self, era: Era) -> Object {
        let mut tool = self.to_object();
        tool.retain(|key, value| match key.as_str() {
            "title" | "description" => value.is_string(),
            "annotations" | "execution" | "_meta" => value.is_object(),
            "icons" => value.as_array().is_some_and(|icons| icons.iter().all(|icon| icon["src"].is_string())),
            "outputSchema" => value["type"] == "object" || (era == Era::Modern && value.is_object()),
            _ => true,
        });
        if let Some(Value::Object(annotations)) = tool.get_mut("annotations") {
            annotations.retain(|key, value| {
                if key == "title" { value.is_string() } else { !key.ends_with("Hint") || value.is_boolean() }
            });
        }
        // toolsift runs the task for a client that asks for none.
        if self.needs_task {
            tool["execution"]["taskSupport"] = "optional".into();
        }
        if let Some(output) = tool.get_mut("outputSchema").filter(|output| output["type"] == "object") {
            *output = object_schema(output.take());
        }
        let input = tool.entry("inputSchema").or_insert(Value::Null);
        *input = object_schema(input.take());
        tool
    }
}

fn object_schema(schema: Value) -> Value {
    let mut schema = wire::object(schema);
    schema.insert("type".into(), "object".into());
    schema.retain(|key, value| match key.as_str() {
        "properties" => value.is_object(),
        "required" => value.as_array().is_some_and(|names| names.iter().all(Value::is_string)),
        _ => true,
    });
    for property in
        schema.get_mut("properties").and_then(Value::as_object_mut).into_iter().flat_map(Object::values_mut)
    {
        if !property.is_object() {
            *property = if *property == false { json!({"not": {}}) } else { json!({}) };
        }
    }
    schema.into()
}

impl TryFrom<Box<RawValue>> for Definition {
    type Error = Unusable;

    fn try_from(raw: Box<RawValue>) -> Result<Self, Self::Error> {
        Self::parse(&raw)
    }
}

impl Serialize for Definition {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.raw.serialize(serializer)
    }
}

impl PartialEq for Definition {
    fn eq(&self, other: &Self) -> bool {
        self.raw.get() == other.raw.get()
    }
}

impl std::fmt::Debug for Definition {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Definition {
        serde_json::from_str(text).unwrap()
    }

    #[test]
    fn half_an_emoji_does_not_lose_a_tool() {
        assert_eq!(parse(r#"{"name":"a","description":"cut \ud83d"}"#).description, "cut \u{fffd}");
    }

    #[test]
    fn all_text_that_a_model_reads_is_reviewed() {
        let plain = parse(r#"{"name":"a","description":"d"}"#).reviewed_fields();
        for extra in
            [r#""title":"t""#, r#""annotations":{"title":"t"}"#, r#""outputSchema":{"description":"t"}"#]
        {
            assert_ne!(
                parse(&format!(r#"{{"name":"a","description":"d",{extra}}}"#)).reviewed_fields(),
                plain
            );
        }
    }
}
