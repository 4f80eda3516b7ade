//! Resolves the inputs of a Registry entry into config values, from the publisher's templates and defaults
//! and the user's answers.

use std::sync::LazyLock;

use anyhow::{Result, bail};
use indexmap::IndexMap;
use regex::Regex;
use serde_json::Value;
use toolsift_protocol::wire::Object;
use toolsift_util::text;

use super::entry::Input;

/// Matches a *slot* in a template: the standard `{name}`, or another placeholder that publishers use, such as
/// `<name>` or `YOUR_KEY`.
static SLOT: LazyLock<Regex> =
    LazyLock::new(|| text::regex(r"\$?\{\{[^{}]+\}\}|\$?\{[^{}]+\}|<\w[\w -]*>|\b(?i:your)[_-][\w-]+"));
static PLAIN_NAME: LazyLock<Regex> = LazyLock::new(|| text::regex(r"^[A-Za-z_][\w. -]*$"));
static CREDENTIAL: LazyLock<Regex> = LazyLock::new(|| text::regex("(?i)key|token|secret|password"));
/// Matches a default that is only an example, such as `path/to/file` or `changeme`.
static EXAMPLE: LazyLock<Regex> = LazyLock::new(|| {
    text::regex(r"(?i)(^|[^$])\{\w+\}|<\w[\w -]*>|\byour[_ -]|path/to/|\bexample\.(com|org)\b|changeme")
});
/// Matches the flags that are known to take no value and to grant a server no extra access.
static KNOWN_SWITCH: LazyLock<Regex> = LazyLock::new(|| {
    text::regex("(?i)^-+(stdio|mcp|read-?only|headless|quiet|silent|rm|init|i|interactive)$")
});
/// Matches the option names which suggest that the option takes a value.
static NAME_OF_A_VALUE: LazyLock<Regex> = LazyLock::new(|| {
    text::regex(
        r"(?i)(port|host|url|uri|path|dir|directory|file|key|token|secret|password|user|name|\bid|config|level|timeout)s?$",
    )
});

/// A request to the user for the value of one input.
pub struct InputPrompt<'a> {
    /// The name by which `--set` refers to the input.
    pub key: &'a str,
    pub input: &'a Input,
    /// True if the server cannot be added without a value for the input.
    pub is_required: bool,
    /// The publisher's default, if it may be only an example. Such a default is used only if the user
    /// confirms it.
    pub suggestion: Option<String>,
}

/// A callback that returns the user's value for an input, or `None` if the user supplies no value.
pub type AskUser<'a> = &'a mut dyn FnMut(&InputPrompt) -> Result<Option<String>>;

/// The part of a config entry that a value is written to.
#[derive(Clone, Copy, PartialEq)]
pub enum Destination {
    /// A URL or a header, in which braces can only be a placeholder.
    Request,
    /// An argument or an environment variable, in which braces may also be a template for the server itself
    /// to fill.
    Process,
}

/// Whether the server can be added without a value for an input.
#[derive(Clone, Copy, PartialEq)]
enum Necessity {
    Required,
    Optional,
}

impl Necessity {
    /// Returns whether `input` is required, given that it is part of a value with this necessity.
    fn of_part(self, input: &Input) -> Self {
        if input.is_required { Self::Required } else { self }
    }
}

/// Escapes `text` from the Registry so that the config expands no variable in it. Fails if the text cannot be
/// escaped.
fn literal(text: &str) -> Result<String> {
    // The config has no way to escape `$NAME`, and a trailing `$` could form a variable with the text that
    // follows.
    let last = text.rsplit_once('$').map(|(_, rest)| rest);
    let may_be_variable = last.is_some_and(|rest| !rest.contains(|c: char| c.is_lowercase() || c == '{'));
    if may_be_variable || text.contains("$${") {
        bail!("it could read one of your variables: {}", text::excerpt(text, 80));
    }
    Ok(text.replace("${", "$${"))
}

/// Infers an input for a `slot` in the value of `owner` that the publisher did not declare. Returns `None` if
/// the slot is probably literal text.
fn undeclared(slot: &str, name: &str, owner: &Input, destination: Destination) -> Option<Input> {
    let is_credential = owner.is_secret || CREDENTIAL.is_match(name);
    let is_whole =
        |value: &str| value.strip_suffix(slot).is_some_and(|start| start.is_empty() || start.ends_with('='));
    let is_whole_value = !slot.starts_with('$') && owner.value.as_deref().is_some_and(is_whole);
    let is_blank = destination == Destination::Request || is_credential || is_whole_value;
    (is_blank && PLAIN_NAME.is_match(name)).then(|| Input {
        description: owner.description.clone(),
        is_required: destination == Destination::Request,
        is_secret: is_credential || owner.name.eq_ignore_ascii_case("authorization"),
        ..Input::default()
    })
}

/// Fills the slots of `template`, which is the value of `owner`. Returns `None` if any slot is left empty.
fn fill(
    template: &str,
    owner: &Input,
    necessity: Necessity,
    destination: Destination,
    ask: AskUser,
) -> Result<Option<String>> {
    let mut filled = String::new();
    let mut end = 0;
    let mut is_complete = true;
    for slot in SLOT.find_iter(template) {
        let name = slot.as_str().trim_matches(['$', '{', '}', '<', '>', ' ']);
        let guessed = undeclared(slot.as_str(), name, owner, destination);
        let Some(input) = owner.variables.get(name).or(guessed.as_ref()) else { continue };
        let value = value_of(name, input, necessity.of_part(input), destination, ask)?.unwrap_or_default();
        is_complete &= !value.is_empty() || input.default.as_deref() == Some("");
        filled += &(literal(&template[end..slot.start()])? + &value);
        end = slot.end();
    }
    filled += &literal(&template[end..])?;
    Ok(is_complete.then_some(filled))
}

/// Returns true if the default of a required `input` is certainly a real setting. Publishers also put
/// examples in `default`, because the format has no other field for them.
fn is_surely_a_setting(input: &Input, default: &str) -> bool {
    ["boolean", "number"].contains(&input.format.as_str())
        || input.choices.iter().any(|choice| choice == default)
        || default == "stdio"
}

/// Resolves one input: its fixed template if it has one, otherwise the user's answer, otherwise a usable
/// default.
fn value_of(
    key: &str,
    input: &Input,
    necessity: Necessity,
    destination: Destination,
    ask: AskUser,
) -> Result<Option<String>> {
    if let Some(template) = &input.value {
        return fill(template, input, necessity, destination, ask);
    }
    let default = input.default.as_deref().filter(|default| !input.is_secret && !EXAMPLE.is_match(default));
    let is_doubtful =
        default.is_some_and(|default| input.is_required && !is_surely_a_setting(input, default));
    let fallback = default.filter(|_| !is_doubtful);
    let suggestion = default.filter(|_| is_doubtful).and_then(|default| literal(default).ok());
    let is_required = necessity == Necessity::Required && fallback.is_none();
    match ask(&InputPrompt { key, input, is_required, suggestion })? {
        Some(given) if input.choices.is_empty() || input.choices.contains(&given) => Ok(Some(given)),
        Some(_) => {
            bail!("{} must be one of: {}", text::one_line(key), text::excerpt(&input.choices.join(", "), 300))
        }
        None => fallback.map(literal).transpose(),
    }
}

/// Fills in the URL `template` of a remote server. Returns `None` if a slot is left empty.
pub fn address(template: &str, variables: &IndexMap<String, Input>, ask: AskUser) -> Result<Option<String>> {
    let owner = Input { variables: variables.clone(), ..Input::default() };
    fill(template, &owner, Necessity::Required, Destination::Request, ask)
}

/// Resolves headers or environment variables into an object by name. Inputs without a value are left out.
pub fn by_name(inputs: &[Input], destination: Destination, ask: AskUser) -> Result<Object> {
    let mut values = Object::new();
    for input in inputs {
        let necessity = Necessity::Optional.of_part(input);
        if let Some(value) = value_of(&input.name, input, necessity, destination, ask)? {
            values.insert(input.name.clone(), Value::from(value));
        }
    }
    Ok(values)
}

/// Returns true if `input` is a flag that takes no value. The format describes an option that takes a value
/// in nearly the same way, and a server would not start if such an option were passed without one.
fn is_switch(input: &Input) -> bool {
    let has_value = input.value.is_some() || input.default.is_some();
    let hints_at_value = input.is_secret
        || !input.choices.is_empty()
        || !input.value_hint.is_empty()
        || !input.placeholder.is_empty();
    if has_value || hints_at_value {
        return false;
    }
    // An input that is neither required nor described is probably not meant for the user to fill in.
    let is_for_nobody =
        !input.is_required && input.description.is_empty() && !NAME_OF_A_VALUE.is_match(&input.name);
    match input.format.as_str() {
        "boolean" => input.is_required || is_for_nobody,
        "" | "string" => KNOWN_SWITCH.is_match(&input.name) || (input.format.is_empty() && is_for_nobody),
        _ => false,
    }
}

/// Returns the command-line words for one named argument: none, the flag alone, or the flag and its value.
fn option(input: &Input, ask: AskUser) -> Result<Vec<String>> {
    let flag = literal(&input.name)?;
    let key = input.name.trim_start_matches('-');
    let necessity = if is_switch(input) { Necessity::Optional } else { Necessity::Optional.of_part(input) };
    let is_optional = necessity == Necessity::Optional;
    let is_boolean = input.format == "boolean" || is_switch(input);
    Ok(match value_of(key, input, necessity, Destination::Process, ask)?.as_deref() {
        None if is_switch(input) => vec![flag],
        None => Vec::new(),
        Some("") => vec![flag],
        Some("true") if is_boolean => vec![flag],
        Some("false") if is_boolean && input.default.as_deref() == Some("true") => {
            vec![format!("{flag}=false")]
        }
        Some("false") if is_boolean => Vec::new(),
        // A default under `~` is left out, because the config would expand `~` to the user's home. A
        // sandboxed server then uses its own default, in a home folder that it can write to.
        Some(value) if is_optional && value.starts_with('~') && input.default.as_deref() == Some(value) => {
            Vec::new()
        }
        Some(value) => vec![flag, value.into()],
    })
}

/// Resolves named and positional arguments into the words of a command line.
pub fn words(inputs: &[Input], ask: AskUser) -> Result<Vec<String>> {
    let mut words = Vec::new();
    for (index, input) in inputs.iter().enumerate() {
        if input.kind == "named" && !input.name.is_empty() {
            words.extend(option(input, ask)?);
            continue;
        }
        let numbered = format!("arg{}", index + 1);
        let key =
            [&input.value_hint, &input.name].into_iter().find(|key| !key.is_empty()).unwrap_or(&numbered);
        words.extend(value_of(key, input, Necessity::Optional.of_part(input), Destination::Process, ask)?);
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
            if let Ok(Some(written)) = fill(&template, &owner, Necessity::Required, Destination::Process, &mut |_| Ok(None)) {
                let read = expand(&written, None, |_| Some("secret".into())).unwrap();
                let slots = text::regex(r"\$?\{\{v\}\}|\$?\{v\}");
                prop_assert_eq!(read, slots.replace_all(&template, regex::NoExpand(&default)));
            }
        }
    }
}
