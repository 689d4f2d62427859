use std::path::{Path, PathBuf};

use ostler::{Error, ErrorKind, Result};
use ostler_harness::{Harness, MANIFEST, code::Setting};
use ostler_train::counted;
use serde_json::json;

use crate::cli::{output, own_env, training};

/// Report every problem in a harness, or in a training run's config and its template
///
/// The harness's tools are loaded and its checker is run, with your own rights.
#[derive(clap::Args)]
pub struct Args {
    /// The harness's folder. With --config, settings that override the file's
    #[arg(value_name = "DIR | KEY=VALUE")]
    words: Vec<String>,
    /// A training run's config
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Print a JSON document
    #[arg(long)]
    json: bool,
}

pub fn run(Args { words, config, json }: Args) -> Result<()> {
    match (config, &words[..]) {
        (None, [folder]) if is_task(folder.as_ref()) => training::check(&Path::new(folder).join("run.yaml"), &[], json),
        (None, [file]) if Path::new(file).is_file() => match std::path::absolute(file) {
            Ok(path) if path.ends_with(MANIFEST) => check(&path.with_file_name(""), json),
            _ => training::check(file.as_ref(), &[], json),
        },
        (None, [folder]) => check(Path::new(folder), json),
        (Some(file), overrides) => training::check(&file, overrides, json),
        _ => Err(ErrorKind::Usage.error("give one folder, or --config FILE")),
    }
}

/// As `init` leaves a folder.
fn is_task(folder: &Path) -> bool {
    folder.join("run.yaml").exists() && !folder.join(MANIFEST).exists()
}

fn check(folder: &Path, json: bool) -> Result<()> {
    let (harness, problems) = Harness::inspect(folder, Some(&Setting::new(own_env())))?;
    let count = problems.len();
    if json {
        let (template, hash) =
            harness.as_ref().map(|harness| (&harness.manifest.template, harness.tree.hash())).unzip();
        output::json(&json!({"passed": count == 0, "template": template, "hash": hash, "problems": problems}));
    } else if let Some(Harness { manifest, exports, tree, .. }) = harness.filter(|_| count == 0) {
        let learnable = tree.keys().filter(|path| manifest.structure.rule(path).is_some()).count();
        let parts = [(exports.skills.len(), "skill"), (exports.roles.len(), "role"), (manifest.tools.len(), "tool")];
        let parts = parts.map(|(count, noun)| counted(count, noun)).join(", ");
        let (template, files) = (&manifest.template, counted(tree.len(), "file"));
        say!("✓ {} {} passes: {parts}; {files}, {learnable} learnable", template.id, template.version);
    } else {
        problems.into_iter().for_each(|problem| say!("{}", problem.under(folder)));
    }
    if count == 0 {
        Ok(())
    } else {
        Err(Error::failed(format!("{} has {}", folder.display(), counted(count, "problem"))))
    }
}
