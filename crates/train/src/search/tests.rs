//! The search against a small world: a task passes if the text has the line for its kind, and no line spoils it.

use fastrand::Rng;
use ostler_harness::{CONTEXT, tree::Tree};
use proptest::prelude::*;

use super::*;
use crate::edit::{self, Changes, tests::tree};

const KINDS: usize = 12;
const TRAIN: usize = 48;

/// Gets the lines, and the kinds that it was shown to fail.
type Learner = fn(&mut Rng, Vec<String>, Vec<usize>) -> Vec<String>;

struct World {
    versions: Vec<Tree>,
    learner: Learner,
    /// How often an answer is right or wrong by chance.
    noise: f64,
    left: usize,
    rng: Rng,
    shown: Vec<Task>,
}

fn rule(kind: usize) -> String {
    format!("do {kind}")
}

impl World {
    fn new(start: &str, learner: Learner, noise: f64, budget: usize, seed: u64) -> Self {
        Self { versions: vec![tree(start)], learner, noise, left: budget, rng: Rng::with_seed(seed), shown: Vec::new() }
    }

    fn lines(&self, version: Version) -> Vec<String> {
        String::from_utf8_lossy(&self.versions[version][CONTEXT].bytes).lines().map(String::from).collect()
    }

    fn passes(&self, version: Version, kind: usize) -> bool {
        let lines = self.lines(version);
        let has = |line: String| lines.contains(&line);
        (has(rule(kind)) || has("do all".into())) && !has(format!("spoil {kind}"))
    }

    fn truth(&self, version: Version) -> usize {
        (0..KINDS).filter(|&kind| self.passes(version, kind)).count()
    }

    fn number(&mut self, tree: Tree) -> Version {
        self.versions.iter().position(|known| *known == tree).unwrap_or_else(|| {
            self.versions.push(tree);
            self.versions.len() - 1
        })
    }

    fn best(&mut self, plan: &Plan) -> Version {
        search(self, plan).unwrap().best
    }
}

impl Lab for World {
    fn run(&mut self, version: Version, tasks: &[Task]) -> Flow<Vec<Trial>> {
        let trial = |&task: &Task| {
            self.left = self.left.checked_sub(1).expect("the search keeps within its room");
            let passes = if self.rng.f64() < self.noise { self.rng.bool() } else { self.passes(version, task % KINDS) };
            Trial { number: 100_000 - self.left, task, score: passes.into() }
        };
        Ok(tasks.iter().map(trial).collect())
    }

    fn room(&mut self) -> Flow<Option<usize>> {
        Ok(Some(self.left))
    }

    fn propose(&mut self, brief: &Brief) -> Flow<Option<Version>> {
        self.shown.extend(brief.shown.iter().chain(brief.broken).map(|trial| trial.task));
        let failed = brief.shown.iter().filter(|trial| trial.score < 1.0).map(|trial| trial.task % KINDS).collect();
        let lines = self.lines(brief.version);
        let text: String = (self.learner)(&mut self.rng, lines, failed).iter().map(|it| format!("{it}\n")).collect();
        Ok(Some(self.number(tree(&text))))
    }

    fn changes(&self, from: Version, to: Version) -> Changes {
        edit::changes(&self.versions[from], &self.versions[to])
    }

    fn restore(&mut self, from: Version, to: Version, lines: &[String]) -> Flow<Version> {
        Ok(self.number(edit::restore(&self.versions[from], &self.versions[to], lines)))
    }

    fn advance(&mut self, _: f64, _: f64) {}

    fn conclude(&mut self, _: Step) -> Flow<()> {
        Ok(())
    }
}

fn plan() -> Plan {
    Plan {
        train: (0..TRAIN).collect(),
        val: (TRAIN..TRAIN + 24).collect(),
        test: (TRAIN + 24..TRAIN + 36).collect(),
        protected: Vec::new(),
        step_size: 8,
        shuffle: Some(0),
        epochs: None,
        repeats: 1,
        full_score: 1.0,
        style: Style::Rewrites { restore: true },
    }
}

fn adds(_: &mut Rng, mut lines: Vec<String>, failed: Vec<usize>) -> Vec<String> {
    for line in failed.into_iter().take(2).map(rule) {
        if !lines.contains(&line) {
            lines.push(line);
        }
    }
    lines
}

fn forgets(rng: &mut Rng, mut lines: Vec<String>, failed: Vec<usize>) -> Vec<String> {
    lines.retain(|_| rng.bool());
    adds(rng, lines, failed)
}

fn all_rules() -> String {
    (0..KINDS).map(|kind| rule(kind) + "\n").collect()
}

#[test]
fn learned_lines_that_a_rewrite_loses_are_put_back() {
    let total = |restore| -> usize {
        let run = |seed| {
            let mut world = World::new("", forgets, 0.0, 400, seed);
            let best = world.best(&Plan { style: Style::Rewrites { restore }, ..plan() });
            world.truth(best)
        };
        (0..10).map(run).sum()
    };
    assert!(total(true) >= 10 * (KINDS - 1) && total(false) < 10 * (KINDS - 3), "{} {}", total(true), total(false));
}

#[test]
fn many_learned_lines_may_give_way_to_one() {
    let generalises: Learner =
        |rng, lines, failed| if lines.len() < 6 { adds(rng, lines, failed) } else { vec!["do all".into()] };
    let mut world = World::new("", generalises, 0.0, 400, 1);
    let best = world.best(&plan());
    assert_eq!(world.lines(best), ["do all"]);
}

#[test]
fn bad_advice_is_deleted_whether_it_was_given_or_learned() {
    let repents: Learner = |rng, mut lines, failed| match lines.iter().position(|line| line == "spoil 3") {
        Some(place) if failed.contains(&3) && lines.contains(&rule(3)) => {
            lines.remove(place);
            lines
        }
        _ if lines.is_empty() => adds(rng, vec!["spoil 3".into()], failed),
        _ => adds(rng, lines, failed),
    };
    for start in ["", "spoil 3\n"] {
        let mut world = World::new(start, repents, 0.0, 400, 1);
        let best = world.best(&plan());
        assert_eq!(world.truth(best), KINDS, "{:?}", world.lines(best));
    }
}

#[test]
fn answers_that_vary_neither_stop_learning_nor_let_harm_in() {
    let spoils: Learner =
        |rng, lines, _| lines.into_iter().chain((0..4).map(|_| format!("spoil {}", rng.usize(..KINDS)))).collect();
    for (start, learner) in [(String::new(), adds as Learner), (all_rules(), spoils)] {
        let run = |seed| {
            let mut world = World::new(&start, learner, 0.3, 600, seed);
            let best = world.best(&plan());
            world.truth(best)
        };
        let total: usize = (0..20).map(run).sum();
        assert!(total >= 20 * KINDS * 95 / 100, "{start:?}: {total}");
    }
}

#[test]
fn an_edit_is_not_blamed_for_what_an_earlier_one_broke() {
    let mut world = World::new(&all_rules(), adds, 0.0, 100, 1);
    let (plan, [worse, better]) = (plan(), ["do 3\n", "do 3\ndo 11\n"].map(|text| world.number(tree(text))));
    let mut search = Search::new(&mut world, &plan);
    search.run_current(&[0, 1, 2, 3]).unwrap();
    search.lineage.push(worse);
    search.run_current(&[11]).unwrap();
    assert_eq!(search.weigh(&mut { better }, &[11]).unwrap(), Verdict::Kept);
    assert_eq!(search.standing.pending().collect::<Vec<_>>(), [0, 1, 2]);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]
    #[test]
    fn any_learner_stays_in_budget_sees_only_training_tasks_and_spares_the_protected(
        seed: u64, budget in 1..300usize, step_size in 1..20usize, edits: bool, epochs in prop::option::of(1..3usize),
    ) {
        let wild: Learner = |rng, lines, failed| {
            let spoiler = format!("spoil {}", rng.usize(..KINDS));
            forgets(rng, lines, failed).into_iter().chain([spoiler]).collect()
        };
        let style = if edits { Style::Edits } else { Style::Rewrites { restore: true } };
        let mut world = World::new("do 0\ndo 1\n", wild, 0.0, budget, seed);
        let best = world.best(&Plan { protected: vec![0, TRAIN + 1], step_size, style, epochs, ..plan() });
        prop_assert!(world.shown.iter().all(|&task| task < TRAIN));
        prop_assert!(world.passes(best, 0) && world.passes(best, 1));
    }
}
