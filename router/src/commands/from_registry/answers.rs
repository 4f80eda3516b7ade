//! Collects the values that a Registry server asks for, such as API keys, from flags or from the terminal.

use std::{collections::HashMap, path::Path};

use anyhow::{Result, ensure};
use indexmap::{IndexMap, IndexSet};
use toolsift_registry::InputPrompt;
use toolsift_secrets::Secrets;
use toolsift_util::text;

use super::PromptMode;
use crate::commands::output::{prompt, prompt_hidden};

/// The user's answers to the questions that a Registry server asks, and the questions left unanswered.
#[derive(Default)]
pub struct InputAnswers {
    mode: PromptMode,
    /// The values that `--set`, `--env` and `--header` supply, by key.
    from_flags: HashMap<String, String>,
    /// The key of each question so far, with its answer.
    by_key: IndexMap<String, Option<String>>,
    /// The `--set` flag to suggest for each required value that has no answer.
    pub missing: IndexSet<String>,
    /// The keys of the optional values that have no answer.
    pub left_out: IndexSet<String>,
    /// The answers that are secrets, which must be masked in output.
    pub secrets: Secrets,
}

impl InputAnswers {
    pub fn new(mode: PromptMode, from_flags: HashMap<String, String>) -> Self {
        Self { mode, from_flags, ..Self::default() }
    }

    /// Answers a question from an earlier answer, from a flag, or by asking the user. The user is asked only
    /// for required values and secrets.
    pub fn answer(&mut self, question: &InputPrompt) -> Result<Option<String>> {
        let InputPrompt { key, input, is_required, suggestion } = question;
        let earlier = self.by_key.get(*key).cloned();
        let is_worth_asking = *is_required || (input.is_secret && earlier.is_none());
        let mut value = earlier.flatten().or_else(|| self.from_flags.get(*key).cloned());
        if value.is_none() && is_worth_asking && self.mode == PromptMode::Interactive {
            value = ask(question)?;
        }
        let value = value.map(|value| with_absolute_path(value, question));
        match &value {
            // A reference such as `${API_KEY}` only names a variable, so it need not be masked.
            Some(value) if input.is_secret && !value.starts_with("${") => self.secrets.add(value),
            Some(_) => {}
            None if *is_required => {
                let hint =
                    suggestion.as_ref().map(|value| format!(" (it suggests {})", text::excerpt(value, 100)));
                self.missing.insert(format!("--set {key}=…{}", hint.unwrap_or_default()));
            }
            None if input.default.is_none() || input.is_secret => _ = self.left_out.insert((*key).to_owned()),
            None => {}
        }
        self.by_key.insert((*key).to_owned(), value.clone());
        Ok(value)
    }

    /// Returns the key and the value of each question that has an answer.
    pub fn given(&self) -> impl Iterator<Item = (&str, &str)> {
        self.by_key.iter().filter_map(|(key, value)| Some((key.as_str(), value.as_deref()?)))
    }

    /// Returns a key from the flags that no question asked for, followed by a "did you mean" hint.
    pub fn unknown_key(&self) -> Option<String> {
        let key = self.from_flags.keys().find(|key| !self.by_key.contains_key(*key))?;
        Some(format!("{key}{}", text::did_you_mean(key, self.by_key.keys().map(String::as_str))))
    }
}

/// Makes an answer absolute if it is a relative path, because the server will start in another folder.
fn with_absolute_path(value: String, question: &InputPrompt) -> String {
    let is_dotted = [".", ".."].contains(&value.split('/').next().unwrap_or_default());
    let is_path = is_dotted || (question.input.format == "filepath" && Path::new(&value).exists());
    match std::path::absolute(&value) {
        Ok(whole) if is_path && Path::new(&value).is_relative() => whole.display().to_string(),
        _ => value,
    }
}

/// Asks the user for one value, without echo if the value is a secret. An empty reply takes the suggested value.
fn ask(question: &InputPrompt) -> Result<Option<String>> {
    let InputPrompt { key, input, is_required, suggestion } = question;
    let about = [input.description.clone(), input.choices.join(", ")];
    let about: Vec<_> = about.into_iter().filter(|part| !part.is_empty()).collect();
    let about = if about.is_empty() { String::new() } else { format!(" ({})", about.join(": ")) };
    let on_enter = match suggestion {
        Some(value) => format!(" [{}]", text::one_line(value)),
        None if *is_required => String::new(),
        None => " [optional]".into(),
    };
    let line = format!("{}{on_enter}:", text::excerpt(&format!("{key}{about}"), 400));

    let typed = if input.is_secret && console::Term::stderr().is_term() {
        prompt_hidden(&line)?
    } else {
        prompt(&line)?.unwrap_or_default()
    };
    let answer =
        Some(typed.trim().to_owned()).filter(|typed| !typed.is_empty()).or_else(|| suggestion.clone());
    ensure!(answer.is_some() || !is_required, "it needs {}", text::one_line(key));
    Ok(answer)
}
