use std::path::PathBuf;

use clap::builder::PossibleValuesParser;
use ostler::Result;
use ostler_harness::{
    templates,
    tree::{File, Tree},
};

use crate::cli::output;

/// The tasks lie beside the harness, where no agent or learner is given them.
const HARNESS: &str = "harness";

/// Write a harness to start from, and beside it a task that trains offline
#[derive(clap::Args)]
pub struct Args {
    /// A folder that is new or empty
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// Instructions only; with skills; or with skills, roles, a tool and a checker
    #[arg(long, default_value = templates::NAMES[0], value_parser = PossibleValuesParser::new(templates::NAMES))]
    template: String,
    /// Write only the harness, directly in DIR
    #[arg(long)]
    no_task: bool,
}

pub fn run(Args { folder, template, no_task }: Args) -> Result<()> {
    let template = templates::built_in(&template).expect("the name is one of the templates'");
    let (tree, harness) =
        if no_task { (template, folder.clone()) } else { (with_task(&template)?, folder.join(HARNESS)) };
    tree.write(&folder)?;
    tree.keys().for_each(|path| say!("✓ Wrote {}", folder.join(path).display()));
    output::note(format_args!("check it with `ostler harness check {}`", harness.display()));
    if !no_task {
        output::note(format_args!(
            "train it with `ostler harness train --config {}`",
            folder.join("run.yaml").display()
        ));
    }
    Ok(())
}

fn with_task(template: &Tree) -> Result<Tree> {
    let mut tree = Tree::default();
    for (path, file) in template.iter() {
        tree.insert(&format!("{HARNESS}/{path}"), file.clone())?;
    }
    for (path, text) in ostler_train::starter::files(HARNESS) {
        tree.insert(path, File::new(text))?;
    }
    Ok(tree)
}
