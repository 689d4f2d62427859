mod objects;
pub mod setup;

use std::{collections::BTreeSet, path::Path};

use aws_lc_rs::digest::{SHA256, digest};
use objects::Pod;
use ostler::{Client, Error, ErrorKind, Name, Result, api::Request};
use ostler_core::{Context, blueprint::Survey};

use super::{daemon::GRACE, output};

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Print a ConfigMap and a StatefulSet for each agent, and a Service if it is served
    ///
    /// Secrets are only referred to. What the cluster and the image must hold is noted on stderr.
    Render {
        /// The agents
        #[arg(value_name = "NAME", required = true)]
        names: Vec<Name>,
        #[command(flatten)]
        options: Options,
    },
}

#[derive(clap::Args)]
pub struct Options {
    /// An image with Ostler and the agents' programs
    #[arg(long, value_parser = image)]
    image: String,
    /// The Secret that holds each secret:NAME under the key NAME
    #[arg(long, value_name = "SECRET", default_value = "ostler", value_parser = label)]
    secret: String,
    /// The size of each agent's volume
    #[arg(long, value_name = "SIZE", default_value = "5Gi", value_parser = size)]
    storage: String,
    /// The volumes' storage class (default: the cluster's)
    #[arg(long, value_name = "CLASS", value_parser = label)]
    storage_class: Option<String>,
    /// The most seconds that a pod takes to drain and stop
    #[arg(long, value_name = "SECS", default_value_t = GRACE, value_parser = clap::value_parser!(u64).range(1..=86_400))]
    grace: u64,
}

fn checked(text: &str, is_valid: bool, expected: &'static str) -> Result<String, &'static str> {
    is_valid.then(|| text.into()).ok_or(expected)
}

fn image(text: &str) -> Result<String, &'static str> {
    let is_valid = !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "./:@_-[]".contains(c));
    checked(text, is_valid, "write an image such as example.com/agents:1")
}

fn label(text: &str) -> Result<String, &'static str> {
    let is_part = |part: &str| !part.is_empty() && part.trim_matches('-') == part;
    let is_plain = text.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-' | '.'));
    checked(text, text.len() <= 253 && is_plain && text.split('.').all(is_part), "use a-z and 0-9, joined by - or .")
}

fn size(text: &str) -> Result<String, &'static str> {
    let count = ["Mi", "Gi", "Ti", "M", "G", "T"].iter().find_map(|unit| text.strip_suffix(unit)?.parse::<u32>().ok());
    checked(text, count > Some(0), "write a size such as 500Mi or 5Gi")
}

pub fn run(client: &Client, Command::Render { names, options }: Command) -> Result<()> {
    let survey = |name| client.call::<Survey>(&Request::Survey { name });
    let surveys = BTreeSet::from_iter(names).into_iter().map(survey).collect::<Result<Vec<_>>>()?;
    let pods = surveys.into_iter().map(|survey| Pod::of(survey, &options)).collect::<Result<Vec<_>>>()?;
    let documents = pods.iter().flat_map(Pod::objects).map(|object| serde_saphyr::to_string(&object));
    let documents = documents.collect::<Result<Vec<_>, _>>().cannot("write the manifests")?;
    output::write(documents.join("---\n").as_bytes());
    pods.iter().for_each(advise);
    let secrets: BTreeSet<_> = pods.iter().flat_map(Pod::required_secrets).collect();
    if !secrets.is_empty() {
        let (secret, keys) = (&options.secret, Vec::from_iter(secrets).join(", "));
        output::note(format_args!("the Secret '{secret}' must have the keys {keys}"));
    }
    Ok(())
}

fn advise(pod: &Pod) {
    let Survey { blueprint, programs, paths, inline_secrets, identity, .. } = &pod.survey;
    let note = |text: String| output::note(format_args!("{}: {text}", blueprint.name));
    let needs: BTreeSet<_> = programs.iter().map(Path::new).chain(paths.iter().map(AsRef::as_ref)).collect();
    if !needs.is_empty() {
        let needs: Vec<_> = needs.iter().map(|path| path.to_string_lossy()).collect();
        note(format!("the image must have {}", needs.join(", ")));
    }
    for variable in inline_secrets {
        note(format!("agent.{variable} looks like a secret, so it is rendered as secret:{variable}"));
    }
    if !identity.is_empty() {
        let quoted = |file: &Path| file.to_string_lossy().replace('\'', r"'\''");
        let files: String = identity.iter().map(|file| format!(" --from-file='{}'", quoted(file))).collect();
        note(format!(
            "its key and sealed store go in a Secret:\n  kubectl create secret generic {}{files}",
            pod.identity()
        ));
    }
    if pod.survey.is_sandboxed {
        note("its sandbox needs user namespaces and no seccomp or AppArmor profile, so the pod asks for that".into());
    }
}

fn checksum(content: impl AsRef<[u8]>) -> String {
    hex::encode(digest(&SHA256, content.as_ref()))
}

fn refusal(name: &Name, why: impl std::fmt::Display) -> Error {
    ErrorKind::Failed.error(format!("cannot render '{name}': {why}"))
}
