//! Asking the learner for an edit.

mod lesson;
mod reflect;

use std::path::Path;

use ostler_harness::{
    Problem,
    code::{Request, Runner},
    tree::{File, Tree},
};
use serde_json::{Value, json};

pub use self::{
    lesson::Lesson,
    reflect::{Labels, fenced},
};
use crate::{
    config::{Script, Who},
    rig::{Attempt, Rig, scratch},
    store,
};

/// A folder in the run, which a learner that is a command keeps from step to step.
const STATE: &str = "state";

/// An edit that has not been checked.
pub struct Draft {
    pub tree: Tree,
    /// What could not be taken into the tree.
    pub unread: Vec<Problem>,
    pub is_last: bool,
}

pub fn draft(rig: &Rig, who: &Who, tree: &Tree, lesson: &Lesson, labels: &Labels) -> Attempt<Draft> {
    let (manifest, limit) = (&rig.setup.template.manifest, rig.setup.config.trainer.call_limit);
    let message = || {
        format!(
            "The working folder holds an AI agent's harness: its instructions, skills and tools. Edit the files there so \
             that the agent does better on tasks of this kind.\n\n{}",
            lesson.text(rig.setup)
        )
    };
    Ok(match who {
        Who::Model(model) => {
            let prompt = reflect::prompt(manifest, tree, &lesson.text(rig.setup));
            rig.llm.complete(model, "", &prompt, limit)?.and_then(|reply| {
                if reply.is_cut_short {
                    return Err("the model's reply was cut short; raise llm.max_tokens".into());
                }
                let (edited, unread) = reflect::apply(manifest, tree, &reply.text)?;
                let edited = if rig.setup.config.learner.memorise { edited } else { labels.forget(tree, &edited) };
                Ok(Draft { tree: edited, unread, is_last: false })
            })
        }
        Who::Agent(name, _) => {
            let (_scratch, folder) = scratch()?;
            let folder = folder.join("adapter");
            tree.write(&folder)?;
            rig.ask(name, message(), &folder, limit)?.and_then(|_| read_back(&folder))
        }
        Who::Script(script) => command(rig, script, tree, lesson, message())?,
    })
}

fn read_back(folder: &Path) -> Result<Draft, String> {
    if folder.is_symlink() {
        return Err("the learner put a link in place of its folder".into());
    }
    let (tree, unread) = Tree::read(folder).map_err(|error| error.to_string())?;
    Ok(Draft { tree, unread, is_last: false })
}

fn command(rig: &Rig, script: &Script, tree: &Tree, lesson: &Lesson, message: String) -> Attempt<Draft> {
    let (setup, (_scratch, root)) = (rig.setup, scratch()?);
    let kept = Some(setup.store.0.join(STATE)).filter(|folder| folder.exists());
    let parts = [
        ("adapter", tree.clone()),
        (STATE, kept.map(|folder| store::read_tree(&folder)).transpose()?.unwrap_or_default()),
        ("scratch", Tree::default()),
        ("output", Tree::default()),
        ("task_info", setup.task_info.clone()),
        ("learning_material", lesson.files()),
    ];
    let places: serde_json::Map<_, _> =
        parts.iter().map(|(name, _)| (name.to_string(), json!(root.join(name)))).collect();
    let progress = json!({"epoch": lesson.epoch, "step": lesson.step});
    let context = json!({"workspace": places, "progress": progress, "message": message, "params": script.params});
    let mut files = Tree::default();
    files.insert("context.json", File::new(context.to_string())).expect("the path is plain");
    files.write(&root)?;
    parts.iter().try_for_each(|(name, tree)| tree.write(&root.join(name)))?;
    let writable = ["adapter", STATE, "scratch", "output"].map(|name| root.join(name));
    let [adapter, state, _, output] = &writable;
    let paths =
        [("OSTLER_HARNESS", &**adapter), ("OSTLER_NOTES", state), ("OSTLER_MATERIAL", &root.join(lesson::MATERIAL))];
    let setting = rig.setting(script, setup.config.trainer.call_limit, &paths);
    let mut setting =
        setup.confiner.confine(setting, &script.files().chain([root.clone()]).collect::<Vec<_>>(), &writable);
    setting.env.extend([("HA_CONTEXT".into(), root.join("context.json").into())]);
    let request = Request { text: Some(message), cwd: Some(adapter.clone()), ..Request::default() };
    let ran =
        rig.attempt(Runner::new(&script.folder().unwrap_or(root.clone()), setting)?.text(&script.code(), &request))?;
    if let Ok(notes) = read_back(state) {
        let mut masked = Tree::default();
        for (path, file) in notes.tree.iter() {
            masked
                .insert(path, File { bytes: (*rig.llm.keys.mask(&file.bytes)).into(), ..*file })
                .expect("it came from a tree");
        }
        setup.store.put(STATE, &masked)?;
    }
    let result =
        read_back(output).ok().and_then(|it| serde_json::from_slice(&it.tree.get("step_result.json")?.bytes).ok());
    let result: Value = result.unwrap_or_default();
    Ok(ran.and_then(|_| match result["status"].as_str() {
        Some(status @ ("failed" | "out_of_budget")) => Err(format!("the learner says {status}: {}", result["summary"])),
        status => Ok(Draft { is_last: status == Some("stop"), ..read_back(adapter)? }),
    }))
}
