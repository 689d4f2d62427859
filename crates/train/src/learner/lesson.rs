//! What a learner is told at one step. Only training tasks are ever in it.

use ostler_harness::{
    structure::Learnable,
    tree::{File, Tree},
};
use serde_json::{Value, json};

use super::fenced;
use crate::{
    Setup,
    journal::Rollout,
    rig::clipped,
    search::Verdict,
    stats,
    store::{self, StepRecord},
    tasks::Task,
};

pub const MATERIAL: &str = "learning_material/current";
/// These bound the size of a request to a model.
const MOST_CASES: usize = 16;
const LONGEST_PART: usize = 4000;
const LONGEST_GUIDE: usize = 16_000;
const MOST_REPAIRS: usize = 20;

pub type Case<'a> = (&'a Task, &'a Rollout);

pub struct Lesson<'a> {
    pub step: usize,
    pub epoch: usize,
    pub cases: Vec<Case<'a>>,
    /// What the last edit did on tasks that it broke.
    pub broken: Vec<Case<'a>>,
    pub last: Option<&'a StepRecord>,
}

fn limits(rule: &Learnable) -> String {
    let limits = [
        rule.max_bytes.map(|most| format!("; at most {most} bytes in a file")),
        rule.max_files.map(|most| format!("; at most {most} files")),
        rule.frontmatter.as_ref().map(|keys| format!("; YAML front matter with {}", keys.join(" and "))),
    ];
    format!("- `{}`{}\n", rule.path.text, limits.into_iter().flatten().collect::<String>())
}

fn case(&(task, rollout): &Case) -> String {
    let mut rest = task.fields();
    rest.retain(|name, _| !["id", "task_id", "prompt"].contains(&&**name));
    // The other fields hold the answer, which a bare score does not give away.
    let tells_more = !rest.is_empty() && (rollout.feedback.is_empty() || task.text("prompt").is_none());
    let parts = [
        ("Task", task.text("prompt")),
        ("The task's data", tells_more.then(|| Value::from(rest).to_string())),
        ("The agent's reply", Some(rollout.output.clone())),
        ("Feedback", Some(rollout.feedback.clone()).filter(|feedback| !feedback.is_empty())),
        ("Error", rollout.error.clone()),
    ];
    let part =
        |(title, text): (&str, Option<String>)| Some(format!("{title}:\n{}", fenced(&clipped(&text?, LONGEST_PART))));
    format!("### Score {}\n\n{}\n", rollout.score, parts.into_iter().filter_map(part).collect::<String>())
}

impl Lesson<'_> {
    pub fn text(&self, setup: &Setup) -> String {
        let guide = |title: &str, tree: &Tree, path| {
            let text = tree.get(path).and_then(|file: &File| ostler_harness::text::decode(path, &file.bytes).ok());
            text.map(|text| format!("## {title}\n\n{}\n\n", clipped(text.trim(), LONGEST_GUIDE))).unwrap_or_default()
        };
        let mut text = guide("The guide to editing (EVOLVER.md)", &setup.template.tree, "EVOLVER.md");
        text += &guide("About the tasks", &setup.task_info, "README.md");
        text += "## What may change\n\n";
        text.extend(setup.template.manifest.structure.learnable.iter().map(limits));
        let mut cases = self.cases.clone();
        cases.sort_by(|a, b| a.1.score.total_cmp(&b.1.score));
        text += &format!("\n## What the agent did (step {})\n\n", self.step);
        text.extend(cases.iter().take(MOST_CASES).map(case));
        let Some(last) = self.last else { return text };
        let outcome = match last.status {
            Verdict::NoBetter => "It was not kept, since it fixed nothing. Try another way.\n",
            Verdict::Worse | Verdict::Regressed => "It was not kept, since it broke tasks that had gone well.\n",
            _ if last.repairs.is_empty() => return text,
            _ => "",
        };
        text += &format!("## Your last edit\n\n{outcome}");
        text.extend(last.repairs.iter().take(MOST_REPAIRS).map(|it| format!("This file was put back: {it}\n")));
        text.extend(["\n".into()].into_iter().chain(self.broken.iter().map(case)));
        text
    }

    /// The same as files, laid out as Hermit does.
    pub fn files(&self) -> Tree {
        let mut tree = Tree::default();
        let mut add = |path: String, value: Value| {
            tree.insert(&format!("current/{path}.json"), File::new(format!("{value:#}\n"))).expect("the path is plain");
        };
        for (folder, cases) in [("tasks", &self.cases), ("broken", &self.broken)] {
            for (task, Rollout { output, score, feedback, error }) in cases {
                let (id, fields) = (&task.id, task.fields());
                let is_plain = id.len() <= 100
                    && !id.starts_with('.')
                    && id.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
                let (status, judge) =
                    (if error.is_some() { "error" } else { "ok" }, json!({"score": score, "feedback": feedback}));
                add(
                    format!("{folder}/{}", if is_plain { id.clone() } else { store::hash(id) }),
                    json!({"id": id, "input": fields, "status": status, "error": error, "output": output, "judge": judge}),
                );
            }
        }
        let mean = stats::mean(&self.cases.iter().map(|case| case.1.score).collect::<Vec<_>>());
        let last = self.last.map(|last| last.status);
        add(
            "summary".into(),
            json!({"step": self.step, "epoch": self.epoch, "tasks": self.cases.len(), "mean_score": mean, "last_edit": last}),
        );
        add("check_feedback".into(), json!(self.last.map_or(&[][..], |last| &last.repairs)));
        tree
    }
}
