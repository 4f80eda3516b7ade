//! `toolsift eval --draft` and `--export`, which write a file of new cases.

use std::{io::Write, path::Path, process::ExitCode};

use anyhow::{Context, Result};
use toolsift_core::catalog::Catalog;
use toolsift_eval::{batch::Pace, draft::Draft, enrich, language_model::LanguageModel, new_cases::NewCases};
use toolsift_store::Store;
use toolsift_util::text;

use super::EvalCommand;
use crate::commands::{
    language_model::{Meter, until_interrupted},
    output::{exit_code, say},
};

/// Fails unless a new CSV file can be made at `path`. An existing file may hold a person's corrections.
pub fn check_path(path: &Path) -> Result<()> {
    let file = path.display();
    let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    if !["csv", "txt", ""].contains(&extension.as_str()) {
        bail_usage!("the cases are written as CSV, so end the name of {file} in .csv");
    }
    if path.metadata().is_ok_and(|existing| existing.len() > 0) {
        bail_usage!("{file} exists already, and is left as it is; name a new file");
    }
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    if let Err(error) = tempfile::tempfile_in(folder) {
        bail_usage!("cannot write {file}: {error}");
    }
    Ok(())
}

fn save(path: &Path, cases: NewCases, catalog: &Catalog) -> Result<()> {
    let csv = cases.into_csv(catalog)?;
    check_path(path)?;
    let written = toolsift_platform::open_private(path).and_then(|mut file| file.write_all(&csv));
    written.with_context(|| format!("cannot write {}", path.display()))
}

pub fn export(path: &Path, store: &Store, catalog: &Catalog) -> Result<ExitCode> {
    let cases = NewCases::observed(store, catalog)?;
    if cases.is_empty() {
        eprintln!("No call of these tools has followed a search yet, so nothing was written.");
        return Ok(ExitCode::FAILURE);
    }
    let count = text::count(cases.len(), "case");
    save(path, cases, catalog)?;
    say(format!(
        "Wrote {count} to {}. Each is labelled with what was called next, so check the labels.",
        path.display()
    ))?;
    Ok(ExitCode::SUCCESS)
}

impl EvalCommand {
    pub(super) async fn draft(
        &self,
        path: &Path,
        model: &LanguageModel,
        catalog: &Catalog,
    ) -> Result<ExitCode> {
        if catalog.tools.is_empty() {
            bail_usage!("there are no tools to write questions for");
        }
        let draft = Draft::new(catalog, self.max_tools.get(), &self.language);
        let total = draft.tool_count();
        let requests = text::count(draft.request_count(), "request");
        let plan = format!("For {total} of {} tools, toolsift makes {requests}", catalog.tools.len());
        if !self.may_send(model, &plan, enrich::WHAT_IS_SENT)? {
            return Ok(ExitCode::FAILURE);
        }
        let meter = Meter::new(total, "tools")?;
        let work =
            draft.write(model, self.sending.pace(Pace::DEFAULT.jobs), |progress| meter.report(progress));
        let outcome = until_interrupted(work).await;
        let covered = meter.finish();
        let cases = draft.into_cases();
        let has_cases = covered > 0 && !cases.is_empty();
        if has_cases {
            let count = text::count(cases.len(), "model-labelled case");
            save(path, cases, catalog)?;
            say(format!("Wrote {count} for {covered} of {total} tools to {}.", path.display()))?;
            say(
                "Correct wrong labels, and add every other tool that would do. Then run `toolsift eval` on the file.",
            )?;
        } else {
            eprintln!("The model wrote no usable question, so nothing was written.");
        }
        outcome.map(|()| exit_code(has_cases))
    }
}
