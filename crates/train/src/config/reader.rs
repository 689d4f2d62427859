//! Values of each kind, from `run.yaml`.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use ostler_core::{api::Env, money::Micros};
use ostler_harness::{Problem, Problems, yaml::Node};
use serde::de::DeserializeOwned;

use super::Place;

const YEAR: f64 = 366.0 * 24.0 * 3600.0;

/// Reads keys by their dotted paths, and gathers what is wrong with them.
pub struct Reader<'a> {
    pub root: &'a Node,
    pub base: &'a Path,
    pub env: &'a Env,
    pub problems: &'a mut Problems,
}

impl<'a> Reader<'a> {
    pub fn node(&self, key: &str) -> Option<&'a Node> {
        key.split('.').try_fold(self.root, |node, name| node.get(name))
    }

    pub fn only(&mut self, key: &str, names: &[&str]) {
        self.node(key).inspect(|node| self.problems.only(node, names));
    }

    pub fn require(&mut self, key: &str) -> Option<&'a Node> {
        self.problems.keep(key.split('.').try_fold(self.root, |node, name| node.require(name)))
    }

    pub fn with<T>(&mut self, key: &str, read: impl FnOnce(&Self, &'a Node) -> Result<T, Problem>) -> Option<T> {
        let read = read(self, self.node(key)?);
        self.problems.keep(read)
    }

    pub fn get<T: DeserializeOwned>(&mut self, key: &str) -> Option<T> {
        self.with(key, |_, node| node.read())
    }

    pub fn word<T: std::str::FromStr<Err = String>>(&mut self, key: &str) -> Option<T> {
        self.with(key, |_, node| node.text()?.parse().map_err(|why| node.problem(why)))
    }

    pub fn count(&mut self, key: &str, most: u64) -> Option<usize> {
        self.with(key, |_, node| {
            let count = node.json().as_f64().filter(|&it| it.fract() == 0.0 && (1.0..=most as f64).contains(&it));
            count.map(|it| it as usize).ok_or_else(|| node.problem(format!("must be a whole number from 1 to {most}")))
        })
    }

    pub fn time(&mut self, key: &str, unit_in_seconds: f64) -> Option<Duration> {
        self.with(key, |_, node| match node.read::<f64>()? * unit_in_seconds {
            seconds if seconds > 0.0 && seconds <= YEAR => Ok(Duration::from_secs_f64(seconds)),
            _ => Err(node.problem("must be more than 0, and at most a year")),
        })
    }

    pub fn dollars(&mut self, key: &str) -> Option<Micros> {
        self.with(key, |_, node| {
            let text = node.json().as_f64().map_or_else(|| node.text(), |number| Ok(number.to_string()))?;
            text.parse().map_err(|why| node.problem(why))
        })
    }

    /// Expands `~` and `$NAME`.
    pub fn expand(&self, node: &Node, text: &str) -> Result<PathBuf, Problem> {
        let variable = |name: &str| Some(self.env.value(name)?.to_string_lossy().into_owned());
        let lookup = |name: &str| variable(name).map(Some).ok_or("it is not set");
        let text = shellexpand::full_with_context(text, || variable("HOME"), lookup);
        let path = self.base.join(&*text.map_err(|error| node.problem(format!("${} is not set", error.var_name)))?);
        Ok(path.canonicalize().unwrap_or(path))
    }

    pub fn path(&mut self, key: &str) -> Option<PathBuf> {
        self.with(key, |this, node| this.expand(node, &node.text()?))
    }

    pub fn paths(&mut self, key: &str) -> Vec<PathBuf> {
        let each = |this: &Self, node: &Node| match this.expand(node, &node.text()?)? {
            path if path.exists() => Ok(path),
            path => Err(node.problem(format!("{} does not exist", path.display()))),
        };
        self.with(key, |this, node| node.items()?.iter().map(|node| each(this, node)).collect()).unwrap_or_default()
    }

    pub fn place(&mut self, key: &str) -> Option<Place> {
        self.with(key, |this, node| {
            let name = node.text()?;
            Ok(Place { path: this.expand(node, &name)?, name, node: node.clone() })
        })
    }

    /// For a key of Hermit's that would have to change what happens.
    pub fn refuse(&mut self, key: &str, instead: &str) {
        let is_filled = |node: &&Node| !matches!(&*node.json().to_string(), "[]" | "{}");
        let problem = self.node(key).filter(is_filled).map(|node| node.problem(format!("is not supported; {instead}")));
        self.problems.0.extend(problem);
    }
}
