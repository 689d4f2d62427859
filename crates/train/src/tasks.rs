//! The tasks, and which split each is in.

use std::{collections::HashMap, path::Path};

use ostler_core::text::{BOM, excerpt, grouped};
use ostler_harness::{Problem, Problems, text};
use ostler_process::files;
use serde_json::{Map, Value};

use crate::config::{Data, Ids};

const LARGEST_FILE: u64 = 512 << 20;
const MOST_LINES: usize = 1_000_000;
const LONGEST_LINE: usize = 16 << 20;
/// One mistake is often on every line.
const MOST_PROBLEMS: usize = 20;

pub struct Task {
    pub id: String,
    pub line: u64,
    is_protected: bool,
    /// An object. Parsed, it can take forty times the room.
    json: Box<str>,
}

impl Task {
    pub fn fields(&self) -> Map<String, Value> {
        serde_json::from_str(&self.json).expect("it was parsed when the file was read")
    }

    /// A field that is not a string comes as JSON.
    pub fn text(&self, field: &str) -> Option<String> {
        self.fields().get(field).filter(|value| !value.is_null()).map(as_text)
    }
}

pub fn as_text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

/// The lists hold places in `all`.
#[derive(Default)]
pub struct Tasks {
    pub all: Vec<Task>,
    pub train: Vec<usize>,
    pub val: Vec<usize>,
    pub test: Vec<usize>,
    pub protected: Vec<usize>,
}

/// The file's name for messages, and its text.
fn read(path: &Path) -> Result<(String, String), Problem> {
    let name = path.display().to_string();
    let bytes = files::read(path, LARGEST_FILE).map_err(|error| Problem::new(&name, error))?;
    let text = text::utf8(&name, &bytes)?;
    for (count, (line, text)) in filled_lines(text).enumerate() {
        if count == MOST_LINES {
            return Err(Problem::new(&name, format!("has more than {} tasks", grouped(MOST_LINES as u64))).at(line));
        }
        if text.len() > LONGEST_LINE {
            return Err(Problem::new(&name, format!("the line is over {} MiB", LONGEST_LINE >> 20)).at(line));
        }
    }
    Ok((name, String::from_utf8(bytes).expect("it is UTF-8")))
}

/// Files that were joined have a byte order mark where each began.
fn filled_lines(text: &str) -> impl Iterator<Item = (u64, &str)> {
    let lines = text.lines().flat_map(|line| line.split('\r')).map(|line| line.trim_start_matches(BOM).trim());
    (1..).zip(lines).filter(|(_, line)| !line.is_empty())
}

fn parse(line: u64, text: &str) -> Result<Task, String> {
    let fields: Map<_, _> = serde_json::from_str(text).map_err(|error| {
        let said = error.to_string().replace("line 1 column", "column");
        format!("each line must be one JSON object: {}", excerpt(&said))
    })?;
    let id = fields.get("id").or(fields.get("task_id")).filter(|id| id.is_string() || id.is_number());
    let id = id.map(|id| as_text(id).trim().to_string()).filter(|id| !id.is_empty()).ok_or("the task has no `id`")?;
    if fields.get(PROTECTED).is_some_and(|mark| !mark.is_boolean()) {
        return Err(format!("`{PROTECTED}` must be true or false"));
    }
    Ok(Task { id, line, is_protected: fields.get(PROTECTED) == Some(&Value::Bool(true)), json: text.into() })
}

const PROTECTED: &str = "must_not_regress";

impl Tasks {
    /// `lacks` says what is wrong with a task that the run would use.
    pub fn read(data: &Data, lacks: impl Fn(&Task) -> Option<String>, problems: &mut Problems) -> Self {
        let mut found = Problems::default();
        let tasks = Self::gather(data, lacks, &mut found);
        let more = found.0.len().saturating_sub(MOST_PROBLEMS);
        problems.0.extend(found.0.into_iter().take(MOST_PROBLEMS));
        if more > 0 {
            problems.add(Problem::new(&data.tasks.to_string_lossy(), format!("and {more} more problems")));
        }
        tasks
    }

    fn gather(data: &Data, lacks: impl Fn(&Task) -> Option<String>, problems: &mut Problems) -> Self {
        let Some((file, text)) = problems.keep(read(&data.tasks)) else { return Self::default() };
        let (mut all, mut places) = (Vec::<Task>::new(), HashMap::new());
        for (line, text) in filled_lines(&text) {
            let task = parse(line, text).and_then(|task| match *places.entry(task.id.clone()).or_insert(all.len()) {
                first if first < all.len() => {
                    Err(format!("the id '{}' is on line {} too", excerpt(&task.id), all[first].line))
                }
                _ => Ok(task),
            });
            all.extend(problems.keep(task.map_err(|why| Problem::new(&file, why).at(line))));
        }
        if all.is_empty() {
            problems.0.truncate(1);
            problems.add(Problem::new(&file, "holds no tasks"));
            return Self::default();
        }
        let mut splits = HashMap::new();
        let [train, val, test] =
            [("train", &data.train), ("val", &data.val), ("test", &data.test)].map(|(split, ids)| {
                let claim = |place| match splits.insert(place, split) {
                    None => Ok(()),
                    Some(other) if other == split => Err("is listed twice".into()),
                    Some(other) => Err(format!("is in data.{other} too; a task belongs to one split")),
                };
                resolve(ids, &places, claim, problems)
            });
        let mut protected = resolve(&data.must_not_regress, &places, |_| Ok(()), problems);
        protected.extend((0..all.len()).filter(|&place| all[place].is_protected));
        protected.sort_unstable();
        protected.dedup();
        for (place, task) in all.iter().enumerate() {
            let why = match (splits.get(&place), protected.binary_search(&place).is_ok()) {
                (Some(&"test"), true) => {
                    Some(format!("a test task cannot be {PROTECTED}, as it would steer the training"))
                }
                (None, false) => None,
                _ => lacks(task),
            };
            problems.0.extend(why.map(|why| Problem::new(&file, why).at(task.line)));
        }
        if train.is_empty() && problems.0.is_empty() {
            problems.add(Problem::new(&file, "data.train lists none of these tasks"));
        }
        Self { all, train, val, test, protected }
    }
}

fn resolve(
    ids: &Ids,
    places: &HashMap<String, usize>,
    mut claim: impl FnMut(usize) -> Result<(), String>,
    problems: &mut Problems,
) -> Vec<usize> {
    let mut find = |id: &str| {
        let place = places.get(id).copied().ok_or_else(|| "is not in data.tasks".to_string());
        place.and_then(|place| claim(place).map(|()| place)).map_err(|why| format!("'{}' {why}", excerpt(id)))
    };
    let found: Vec<_> = match ids {
        Ids::Listed(nodes) => {
            nodes.iter().map(|id| find(&as_text(&id.json())).map_err(|why| id.problem(why))).collect()
        }
        Ids::File(path) => match read(path) {
            Ok((file, text)) => filled_lines(&text)
                .filter(|(_, id)| !id.starts_with('#'))
                .map(|(line, id)| find(id).map_err(|why| Problem::new(&file, why).at(line)))
                .collect(),
            Err(problem) => vec![Err(problem)],
        },
    };
    found.into_iter().filter_map(|place| problems.keep(place)).collect()
}
