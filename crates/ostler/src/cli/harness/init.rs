use std::path::PathBuf;

use clap::builder::PossibleValuesParser;
use ostler::Result;
use ostler_harness::templates;

use crate::cli::output;

/// Write a built-in template to start from
#[derive(clap::Args)]
pub struct Args {
    /// A folder that is new or empty
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// Instructions only; with skills; or with skills, roles, a tool and a checker
    #[arg(long, default_value = templates::NAMES[0], value_parser = PossibleValuesParser::new(templates::NAMES))]
    template: String,
}

pub fn run(Args { folder, template }: Args) -> Result<()> {
    let tree = templates::built_in(&template).expect("the name is one of the templates'");
    tree.write(&folder)?;
    tree.keys().for_each(|path| say!("✓ Wrote {}", folder.join(path).display()));
    output::note("edit ADAPTER.md, then try `ostler harness check DIR`");
    Ok(())
}
