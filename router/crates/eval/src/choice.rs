//! The logic of `toolsift eval --choose`, in which a language model chooses a tool for each case: once from
//! toolsift's selection, and once from all tools. No tool is called.

mod offer;
mod summary;

use std::{sync::Arc, time::Instant};

use anyhow::{Result, bail};
use futures::{StreamExt, stream};
use offer::{Definitions, Offer};
use serde::{Deserialize, Serialize};
pub use summary::ChoiceReport;
use toolsift_core::{
    catalog::Catalog,
    router::Router,
    search::{Conversation, SelectionOptions},
};
use toolsift_protocol::{tool::schema, wire::Json};
use toolsift_util::{limits, text::excerpt};

use crate::{
    batch::Pace,
    cases::Case,
    language_model::{LanguageModel, ToolCall},
};

/// How many requests in a row may fail before no more are sent. A list that is too long for a model fails every time.
const GIVE_UP_AFTER: usize = 3;

/// The language model that chooses, and how it is asked.
#[derive(Clone, Copy)]
pub struct Chooser<'a> {
    pub model: &'a LanguageModel,
    pub pace: Pace,
    /// Is called after each request.
    pub on_answer: &'a dyn Fn(),
}

/// What the model chose for one case, from each list of tools.
#[derive(Serialize, Deserialize)]
pub struct Choices {
    pub selection: Choice,
    pub all: Choice,
}

/// The outcome of one request to the model.
#[derive(Serialize, Deserialize, Default, Clone)]
#[serde(rename_all = "camelCase", default)]
pub struct Choice {
    /// Why the model gave no answer, in which case the other fields mean nothing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// The tool that the model called first, if it called any.
    pub tool: Option<String>,
    /// True if the list had a right tool, or if the case needs none.
    pub was_possible: bool,
    /// True if the model called a right tool from the list, or rightly called none.
    pub is_right: bool,
    /// Why toolsift would refuse the call's arguments.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub invalid: Option<String>,
    pub prompt_tokens: u64,
    pub millis: f64,
}

impl Choice {
    /// Returns 1 for a right tool with valid arguments, and 0 for any other answer. Returns `None` without an answer.
    pub(crate) fn score(&self) -> Option<f64> {
        self.error.is_none().then_some(f64::from(self.is_right && self.invalid.is_none()))
    }

    /// Returns the end of a sentence that starts with "the model".
    pub(crate) fn describe(&self) -> String {
        match (&self.error, &self.tool, &self.invalid) {
            (Some(_), ..) => "gave no answer".into(),
            (_, None, _) => "chose no tool".into(),
            (_, Some(tool), None) => format!("chose {tool}"),
            (_, Some(tool), Some(problem)) => format!("chose {tool}, with invalid arguments: {problem}"),
        }
    }
}

impl Chooser<'_> {
    /// Returns the model's choices for each of `cases`. The selection has `k` tools besides the pinned ones.
    pub(crate) async fn run(
        &self,
        router: &Router,
        catalog: &Arc<Catalog>,
        cases: &[Case],
        k: usize,
    ) -> Result<Vec<Choices>> {
        let definitions = Definitions::new(catalog);
        let mut selections = Vec::new();
        for case in cases {
            let conversation = Conversation { turns: vec![case.query.clone()], ..Conversation::default() };
            let options =
                SelectionOptions { limit: k.min(limits::TOP_K), max_tools: usize::MAX, companions: true };
            let selection = router.searcher.select(catalog, &router.local, &conversation, options).await?;
            if let Some(reason) = selection.degraded {
                bail!("the figures would be wrong, because {reason}");
            }
            selections.push(definitions.offer(&selection.tools));
        }
        let from_selection = self.ask_each(catalog, cases.iter().zip(&selections)).await;
        let problems: Option<Vec<_>> = from_selection.iter().map(|choice| choice.error.as_ref()).collect();
        if let Some([problem, ..]) = problems.as_deref() {
            bail!("the language model cannot choose: {problem}");
        }
        // The requests with all tools follow each other, so that the model's prompt cache works as it would in use.
        let everything = definitions.offer(&catalog.tools);
        let from_all = self.ask_each(catalog, cases.iter().map(|case| (case, &everything))).await;
        let both = from_selection.into_iter().zip(from_all);
        Ok(both.map(|(selection, all)| Choices { selection, all }).collect())
    }

    /// Asks about each case in order. If too many requests fail, the remaining cases get the last failure.
    async fn ask_each<'a>(
        &self,
        catalog: &Catalog,
        questions: impl ExactSizeIterator<Item = (&'a Case, &'a Offer<'a>)>,
    ) -> Vec<Choice> {
        let count = questions.len();
        let mut answers = stream::iter(questions)
            .map(|(case, offer)| self.ask(catalog, case, offer))
            .buffered(self.pace.jobs);
        let mut choices = Vec::new();
        let mut failures_in_a_row = 0;
        while failures_in_a_row < GIVE_UP_AFTER
            && let Some(choice) = answers.next().await
        {
            (self.on_answer)();
            failures_in_a_row = if choice.error.is_some() { failures_in_a_row + 1 } else { 0 };
            choices.push(choice);
        }
        choices.resize(count, choices.last().cloned().unwrap_or_default());
        choices
    }

    async fn ask(&self, catalog: &Catalog, case: &Case, offer: &Offer<'_>) -> Choice {
        let began = Instant::now();
        let answer = match self.model.choose(&case.query, &offer.functions, self.pace.timeout).await {
            Ok(answer) => answer,
            Err(error) => {
                return Choice {
                    error: Some(catalog.secrets().mask(&error.to_string())),
                    ..Choice::default()
                };
            }
        };
        let millis = began.elapsed().as_secs_f64() * 1e3;
        let is_available = |name: &String| case.relevant.contains(name) && offer.has(name);
        let call = answer.call.as_ref();
        Choice {
            error: None,
            tool: call.map(|call| excerpt(&call.name, 100)),
            was_possible: case.relevant.is_empty() || case.relevant.iter().any(is_available),
            is_right: call.map_or(case.relevant.is_empty(), |call| is_available(&call.name)),
            invalid: call.and_then(|call| argument_problem(catalog, call)),
            prompt_tokens: answer.prompt_tokens.unwrap_or_else(|| offer.count_tokens(&case.query)),
            millis,
        }
    }
}

/// Returns why toolsift would not forward the arguments of `call`, if it would not.
fn argument_problem(catalog: &Catalog, call: &ToolCall) -> Option<String> {
    let checker = catalog.visible(&call.name)?.definition.checker();
    let Some(fields) = call.arguments.fields() else { return Some("they are not a JSON object".into()) };
    let arguments = Json::new(&schema::restore_names(&checker.schema, fields));
    checker.check(&arguments).err().map(|problems| excerpt(&problems.join("; "), 200))
}
