//! Parses a tool's definition, and repairs malformed definitions before they are listed to clients.

use std::sync::OnceLock;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json, value::RawValue};

use super::schema::SchemaChecker;
use crate::wire::{self, Era, JsonError, Object};

/// The field that holds a served skill's entry, in a definition that stands for the skill.
pub(super) const SKILL_FIELD: &str = "toolsift/skill";

/// A tool as its server defines it. The definition is kept as JSON text, which takes a tenth of the memory
/// of parsed JSON, and only the fields that toolsift often reads are extracted.
#[derive(Deserialize)]
#[serde(try_from = "Box<RawValue>")]
pub struct Definition {
    raw: Box<RawValue>,
    pub name: String,
    /// The tool's description, or its title if it has no description.
    pub description: String,
    /// True if the tool's annotations say that it is read-only, and do not also say that it is destructive.
    pub read_only: bool,
    /// True if the tool's annotations say whether the tool changes anything.
    pub is_annotated: bool,
    pub has_output_schema: bool,
    /// True if the tool's server asks for a person to approve each call.
    pub needs_user: bool,
    /// True if the tool's server runs the tool only as an MCP task, and refuses a plain call.
    pub needs_task: bool,
    /// The URI of the tool's user interface under the MCP Apps extension.
    pub app: Option<Box<str>>,
    /// True if only an MCP Apps interface may call the tool, and a model may not.
    pub app_only: bool,
    /// Whether the tool's `visibility` list includes MCP Apps. If the tool has no such list, this is
    /// `None`, and the Apps of the tool's own server may call the tool.
    pub visible_to_apps: Option<bool>,
    checker: OnceLock<Box<SchemaChecker>>,
}

/// The reason why a tool in a server's list is left out.
#[derive(Debug, thiserror::Error)]
pub enum DefinitionError {
    #[error("it has no name")]
    NoName,
    #[error("it repeats a name")]
    Repeated,
    #[error(transparent)]
    Unparsed(#[from] JsonError),
}

impl Definition {
    /// Parses a tool's definition, which must be an object with a name and be within the JSON parsing
    /// limits. Other flaws are tolerated here, and repaired when the tool is listed.
    pub fn parse(raw: &RawValue) -> Result<Self, DefinitionError> {
        let text = wire::prepare_for_parsing(raw.get())?.into_owned();
        let tool: Value = serde_json::from_str(&text).map_err(JsonError::from)?;
        let raw = RawValue::from_string(text).map_err(JsonError::from)?;
        let annotations = &tool["annotations"];
        let texts = [&tool["description"], &tool["title"], &annotations["title"]];
        let description = texts.into_iter().filter_map(Value::as_str).find(|text| !text.trim().is_empty());
        let name = tool["name"].as_str().filter(|name| !name.is_empty()).ok_or(DefinitionError::NoName)?;
        let app = &tool["_meta"]["ui"];
        let visibility = app["visibility"].as_array();
        Ok(Self {
            name: name.to_owned(),
            description: description.unwrap_or_default().to_owned(),
            read_only: annotations["readOnlyHint"] == true && annotations["destructiveHint"] != true,
            is_annotated: annotations["readOnlyHint"].is_boolean() || annotations["destructiveHint"] == true,
            has_output_schema: tool["outputSchema"].is_object(),
            needs_user: tool["_meta"]["anthropic/requiresUserInteraction"] == true,
            needs_task: tool["execution"]["taskSupport"] == "required",
            app: app["resourceUri"].as_str().or(tool["_meta"]["ui/resourceUri"].as_str()).map(Box::from),
            app_only: visibility.is_some_and(|seen_by| !seen_by.contains(&"model".into())),
            visible_to_apps: visibility.map(|seen_by| seen_by.contains(&"app".into())),
            checker: OnceLock::new(),
            raw,
        })
    }

    pub fn to_object(&self) -> Object {
        serde_json::from_str(self.raw.get()).unwrap_or_default()
    }

    /// Returns the tool's input schema, repaired so that strict clients accept it.
    pub fn schema(&self) -> Value {
        object_schema(self.to_object().shift_remove("inputSchema").unwrap_or_default())
    }

    /// Returns the tool's output schema in the form that is listed to clients, which may validate results
    /// against it.
    pub fn output_schema(&self) -> Option<Value> {
        self.has_output_schema.then(|| self.listable(Era::Modern).shift_remove("outputSchema"))?
    }

    /// Returns the parts of the definition that can influence a model or a rule, with keys sorted. The tool
    /// counts as changed when any of these parts changes.
    pub fn reviewed_fields(&self) -> Value {
        let mut fields = json!({"description": self.description, "inputSchema": self.schema(), "readOnly": self.read_only});
        let mut tool = self.to_object();
        for key in ["title", "annotations", "outputSchema"] {
            if let Some(value) = tool.shift_remove(key) {
                fields[key] = value;
            }
        }
        // A skill's `_meta` is left out, because it may differ from one listing to the next.
        if let Some(skill) = tool.get(SKILL_FIELD) {
            fields["frontmatter"] = skill["frontmatter"].clone();
            let digest =
                |file: &Value| (file["uri"].as_str().unwrap_or_default().to_owned(), file["digest"].clone());
            fields["files"] = wire::items(&skill["resources"]).map(digest).collect();
        }
        fields.sort_all_objects();
        fields
    }

    /// Returns a hash of [`Self::reviewed_fields`], which is used to detect that the tool has changed.
    pub fn hash(&self) -> String {
        toolsift_util::fingerprint(self.reviewed_fields().to_string().into())
    }

    /// Returns the validator for the tool's arguments, which is built on first use.
    pub fn checker(&self) -> &SchemaChecker {
        self.checker.get_or_init(|| Box::new(SchemaChecker::new(self.schema())))
    }

    /// Returns the definition for a `tools/list` reply. Some SDKs reject a whole list over one malformed
    /// tool, so malformed fields are repaired or removed. A valid definition is unchanged.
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
        // The tool is listed as not requiring a task, because toolsift runs the task itself for a client
        // that makes a plain call.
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

/// Repairs a schema so that it has the type `object`, valid `properties` and a valid `required` list.
fn object_schema(schema: Value) -> Value {
    let mut schema = wire::object(schema);
    schema.insert("type".into(), "object".into());
    schema.retain(|key, value| match key.as_str() {
        "properties" => value.is_object(),
        "required" => value.as_array().is_some_and(|names| names.iter().all(Value::is_string)),
        _ => true,
    });
    if let Some(Value::Object(properties)) = schema.get_mut("properties") {
        for property in properties.values_mut().filter(|property| !property.is_object()) {
            *property = if *property == false { json!({"not": {}}) } else { json!({}) };
        }
    }
    schema.into()
}

impl TryFrom<Box<RawValue>> for Definition {
    type Error = DefinitionError;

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
    fn a_description_with_a_lone_surrogate_is_parsed() {
        assert_eq!(parse(r#"{"name":"a","description":"cut \ud83d"}"#).description, "cut \u{fffd}");
    }

    #[test]
    fn all_text_that_a_model_reads_is_reviewed() {
        let plain = parse(r#"{"name":"a","description":"d"}"#).reviewed_fields();
        let extras =
            [r#""title":"t""#, r#""annotations":{"title":"t"}"#, r#""outputSchema":{"description":"t"}"#];
        for extra in extras {
            let changed = parse(&format!(r#"{{"name":"a","description":"d",{extra}}}"#));
            assert_ne!(changed.reviewed_fields(), plain);
        }
    }
}
