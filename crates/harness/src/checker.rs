//! The template's own rule.

use std::path::Path;

use ostler_process::protocol::Exit;
use serde_json::Value;

use crate::{
    Problem,
    code::{Arg, Cause, Code, Failure, Request, Runner},
};

/// What the checker finds in `candidate`, which is an absolute path. The error is the checker's own failure.
pub(crate) fn run(code: &Code, runner: &Runner, candidate: &Path) -> Result<Vec<Problem>, Problem> {
    let folder = candidate.display().to_string();
    let request = Request { args: vec![Arg::Folder(candidate.into())], words: vec![folder], ..Request::default() };
    let crashed = |failure: Failure| failure.problem(code, "the checker failed: ");
    let result = match code {
        Code::Python { .. } => runner.call(code, &request).map_err(crashed)?,
        Code::Command(_) => match runner.text(code, &request) {
            Ok(out) if out.trim_start().starts_with(['[', '{']) => ostler_core::json::parse(&out).unwrap_or_default(),
            Ok(_) => return Ok(Vec::new()),
            Err(failure) => refusal(&failure).ok_or_else(|| crashed(failure))?,
        },
    };
    let found = findings(&result).ok_or_else(|| {
        let expected = "the checker must return a list of {path, problem}, which is empty for a pass";
        Problem::new(code.file().unwrap_or_default(), expected)
    })?;
    let relative = |found: Problem| match Path::new(&found.path).strip_prefix(candidate) {
        Ok(rest) => Problem { path: rest.display().to_string(), ..found },
        Err(_) => found,
    };
    Ok(found.into_iter().map(relative).collect())
}

/// A command may also say what is wrong, as JSON or a line for each problem, and exit with 1.
fn refusal(failure: &Failure) -> Option<Value> {
    let Cause::Exited(Exit::Code(1), out) = &failure.cause else { return None };
    let lines = || out.lines().filter(|line| !line.trim().is_empty()).collect();
    let said = ostler_core::json::parse(out).unwrap_or_else(|_| lines());
    findings(&said).is_some_and(|found| !found.is_empty()).then_some(said)
}

fn findings(result: &Value) -> Option<Vec<Problem>> {
    let finding = |item: &Value| match item {
        Value::String(problem) => Some(Problem::new("", problem)),
        _ => Some(Problem {
            line: item["line"].as_u64(),
            ..Problem::new(item["path"].as_str().unwrap_or_default(), item["problem"].as_str()?)
        }),
    };
    result.get("issues").unwrap_or(result).as_array()?.iter().map(finding).collect()
}
