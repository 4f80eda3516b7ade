//! Turning the inputs of an entry into values, from the Registry's text and the user's answers.

use std::sync::LazyLock;

use anyhow::{Result, bail, ensure};
use indexmap::IndexMap;
use regex::Regex;
use serde_json::Value;
use toolsift_protocol::wire::Object;
use toolsift_util::text;

use super::entry::Input;

/// The format's `{name}`, and the other ways in which publishers leave a blank.
static SLOT: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"\$?\{\{[^{}]+\}\}|\$?\{[^{}]+\}|<\w[\w -]*>|\b(?i:your)[_-][\w-]+"));
static PLAIN_NAME: LazyLock<Regex> = LazyLock::new(|| pattern(r"^[A-Za-z_][\w. -]*$"));
static CREDENTIAL: LazyLock<Regex> = LazyLock::new(|| pattern("(?i)key|token|secret|password"));
static EXAMPLE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?i)(^|[^$])\{\w+\}|<\w[\w -]*>|\byour[_ -]|path/to/|\bexample\.(com|org)\b|changeme")
});
/// Flags that are known to take no value, and that give a server no more power.
static KNOWN_SWITCH: LazyLock<Regex> =
    LazyLock::new(|| pattern("(?i)^-+(stdio|mcp|read-?only|headless|quiet|silent|rm|init|i|interactive)$"));
static NAME_OF_A_VALUE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?i)(port|host|url|uri|path|dir|directory|file|key|token|secret|password|user|name|\bid|config|level|timeout)s?$",
    )
});

pub(super) fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("this pattern is valid")
}

/// A value that the user may give.
pub struct Question<'a> {
    /// The value's name in `--set`.
    pub key: &'a str,
    pub input: &'a Input,
    /// The server cannot be added without an answer.
    pub is_required: bool,
    /// A default that may be only an example, and so is used only if the user agrees.
    pub suggestion: Option<String>,
}

/// Gives the user's answer, if there is one.
pub type Answers<'a> = &'a mut dyn FnMut(&Question) -> Result<Option<String>>;

/// Where a value goes.
#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    /// An address or a header, where braces have no other use than to leave a blank.
    Request,
    /// An argument or a variable, which may also be a template for the server itself to fill.
    Process,
}

#[derive(Clone, Copy, PartialEq)]
enum Need {
    Required,
    Optional,
}

impl Need {
    /// The need for `input`, as a part of a value that has this need.
    fn of_part(self, input: &Input) -> Self {
        if input.is_required { Self::Required } else { self }
    }
}

/// The Registry's `text`, written so that the config takes it as it stands.
fn literal(text: &str) -> Result<String> {
    // The config has no way to escape `$NAME`, and a last `$` could join what follows it.
    let last = text.rsplit_once('$').map(|(_, rest)| rest);
    let may_be_variable = last.is_some_and(|rest| !rest.contains(|c: char| c.is_lowercase() || c == '{'));
    ensure!(
        !may_be_variable && !text.contains("$${"),
        "it could read one of your variables: {}",
        text::excerpt(text, 80)
    );
    Ok(text.replace("${", "$${"))
}

/// The input for a `slot` of `owner`'s value that its `variables` leave out. None if the slot is only text.
fn undeclared(slot: &str, name: &str, owner: &Input, place: Place) -> Option<Input> {
    let is_credential = owner.is_secret || CREDENTIAL.is_match(name);
    let is_whole =
        |value: &str| value.strip_suffix(slot).is_some_and(|start| start.is_empty() || start.ends_with('='));
    let is_whole_value = !slot.starts_with('$') && owner.value.as_deref().is_some_and(is_whole);
    let is_blank = place == Place::Request || is_credential || is_whole_value;
    (is_blank && PLAIN_NAME.is_match(name)).then(|| Input {
        description: owner.description.clone(),
        is_required: place == Place::Request,
        is_secret: is_credential || owner.name.eq_ignore_ascii_case("authorization"),
        ..Input::default()
    })
}

/// Fills the slots of `template`, which is `owner`'s value. None if one of them is left empty.
fn fill(template: &str, owner: &Input, need: Need, place: Place, answers: Answers) -> Result<Option<String>> {
    let mut filled = String::new();
    let mut end = 0;
    let mut is_complete = true;
    for slot in SLOT.find_iter(template) {
        let name = slot.as_str().trim_matches(['$', '{', '}', '<', '>', ' ']);
        let guessed = undeclared(slot.as_str(), name, owner, place);
        let Some(input) = owner.variables.get(name).or(guessed.as_ref()) else { continue };
        let value = value_of(name, input, need.of_part(input), place, answers)?.unwrap_or_default();
        is_complete &= !value.is_empty() || input.default.as_deref() == Some("");
        filled += &(literal(&template[end..slot.start()])? + &value);
        end = slot.end();
    }
    filled += &literal(&template[end..])?;
    Ok(is_complete.then_some(filled))
}

/// True if the default of a required `input` is a real setting. The format has no other place for an example.
fn is_surely_a_setting(input: &Input, default: &str) -> bool {
    ["boolean", "number"].contains(&input.format.as_str())
        || input.choices.iter().any(|choice| choice == default)
        || default == "stdio"
}

fn value_of(key: &str, input: &Input, need: Need, place: Place, answers: Answers) -> Result<Option<String>> {
    if let Some(template) = &input.value {
        return fill(template, input, need, place, answers);
    }
    let default = input.default.as_deref().filter(|default| !input.is_secret && !EXAMPLE.is_match(default));
    let (fallback, suggestion) = match default {
        Some(default) if input.is_required && !is_surely_a_setting(input, default) => {
            (None, literal(default).ok())
        }
        _ => (default, None),
    };
    let is_required = need == Need::Required && fallback.is_none();
    match answers(&Question { key, input, is_required, suggestion })? {
        Some(given) if input.choices.is_empty() || input.choices.contains(&given) => Ok(Some(given)),
        Some(_) => {
            bail!("{} must be one of: {}", text::one_line(key), text::excerpt(&input.choices.join(", "), 300))
        }
        None => fallback.map(literal).transpose(),
    }
}

/// A remote server's address. None if a slot is left empty.
pub fn address(
    template: &str,
    variables: &IndexMap<String, Input>,
    answers: Answers,
) -> Result<Option<String>> {
    let owner = Input { variables: variables.clone(), ..Input::default() };
    fill(template, &owner, Need::Required, Place::Request, answers)
}

/// Headers or variables, by name.
pub fn by_name(inputs: &[Input], place: Place, answers: Answers) -> Result<Object> {
    let mut values = Object::new();
    for input in inputs {
        if let Some(value) = value_of(&input.name, input, Need::Optional.of_part(input), place, answers)? {
            values.insert(input.name.clone(), Value::from(value));
        }
    }
    Ok(values)
}

/// True for a flag that is to be passed as it stands. The format writes an option that the user
/// may give a value in nearly the same way, and a server would not start with that one bare.
fn is_switch(input: &Input) -> bool {
    let has_value = input.value.is_some() || input.default.is_some();
    let hints_at_value = input.is_secret
        || !input.choices.is_empty()
        || !input.value_hint.is_empty()
        || !input.placeholder.is_empty();
    if has_value || hints_at_value {
        return false;
    }
    // Nobody is asked to fill in an input that is neither required nor described.
    let is_for_nobody =
        !input.is_required && input.description.is_empty() && !NAME_OF_A_VALUE.is_match(&input.name);
    match input.format.as_str() {
        "boolean" => input.is_required || is_for_nobody,
        "" | "string" => KNOWN_SWITCH.is_match(&input.name) || (input.format.is_empty() && is_for_nobody),
        _ => false,
    }
}

/// The words of one named argument.
fn option(input: &Input, answers: Answers) -> Result<Vec<String>> {
    let flag = literal(&input.name)?;
    let key = input.name.trim_start_matches('-');
    let need = if is_switch(input) { Need::Optional } else { Need::Optional.of_part(input) };
    let is_optional = need == Need::Optional;
    let is_boolean = input.format == "boolean" || is_switch(input);
    Ok(match value_of(key, input, need, Place::Process, answers)?.as_deref() {
        None if is_switch(input) => vec![flag],
        None => Vec::new(),
        Some("") => vec![flag],
        Some("true") if is_boolean => vec![flag],
        Some("false") if is_boolean && input.default.as_deref() == Some("true") => {
            vec![format!("{flag}=false")]
        }
        Some("false") if is_boolean => Vec::new(),
        // The config would expand `~` to the user's home. A confined server's own default is in a home that it can write.
        Some(value) if is_optional && value.starts_with('~') && input.default.as_deref() == Some(value) => {
            Vec::new()
        }
        Some(value) => vec![flag, value.into()],
    })
}

/// The words of a command line.
pub fn words(inputs: &[Input], answers: Answers) -> Result<Vec<String>> {
    let mut words = Vec::new();
    for (place, input) in inputs.iter().enumerate() {
        if input.kind == "named" && !input.name.is_empty() {
            words.extend(option(input, answers)?);
            continue;
        }
        let numbered = format!("arg{}", place + 1);
        let key =
            [&input.value_hint, &input.name].into_iter().find(|key| !key.is_empty()).unwrap_or(&numbered);
        words.extend(value_of(key, input, Need::Optional.of_part(input), Place::Process, answers)?);
    }
    Ok(words)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use toolsift_config::expand;

    use super::*;

    proptest! {
        #[test]
        fn no_template_reads_a_variable(template in r"(\$|\{|\}|A|\{v\}){0,8}", default in r"[${}A]{0,4}") {
            let variables = [("v".to_owned(), Input { default: Some(default.clone()), ..Input::default() })].into();
            let owner = Input { variables, ..Input::default() };
            if let Ok(Some(written)) = fill(&template, &owner, Need::Required, Place::Process, &mut |_| Ok(None)) {
                let read = expand(&written, None, |_| Some("secret".into())).unwrap();
                let slots = pattern(r"\$?\{\{v\}\}|\$?\{v\}");
                prop_assert_eq!(read, slots.replace_all(&template, regex::NoExpand(&default)));
            }
        }
    }
}
