use ostler_harness::{
    Harness, templates,
    tree::{File, Tree},
    yaml::Node,
};
use proptest::{prelude::*, test_runner::RngSeed};

fn full_template() -> Harness {
    let folder = tempfile::tempdir().unwrap();
    templates::built_in("full").unwrap().write(folder.path()).unwrap();
    Harness::read(folder.path()).unwrap()
}

fn at_fault(template: &Harness, parent: &Tree, candidate: &Tree) -> Vec<String> {
    template.fit(parent, candidate).into_iter().map(|problem| problem.path).collect()
}

#[test]
fn only_the_new_files_past_max_files_are_at_fault() {
    let template = full_template();
    let mut candidate = template.tree.clone();
    (10..27).for_each(|number| candidate.insert(&format!("skills/a/{number}"), File::new("")).unwrap());
    assert_eq!(at_fault(&template, &template.tree, &candidate), ["skills/a/25", "skills/a/26"]);
}

#[test]
fn a_fixed_file_may_not_change_or_go_and_a_card_may_come() {
    let template = full_template();
    let mut candidate = template.tree.clone();
    candidate.remove("check.py");
    for path in ["adapter.yaml", "ADAPTER.md", "CARD.md", "tools.py/inside"] {
        candidate.insert(path, File::new("changed")).unwrap();
    }
    assert_eq!(
        at_fault(&template, &template.tree, &candidate),
        ["adapter.yaml", "check.py", "tools.py", "tools.py/inside"]
    );
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_tree_reads_back_as_it_was_written(files in prop::collection::vec(("([ab]|\\.|/|\\.git|~){1,5}", any::<bool>()), 0..8)) {
        let (mut tree, outer) = (Tree::default(), tempfile::tempdir().unwrap());
        for (path, executable) in files {
            let _ = tree.insert(&path, File { executable, ..File::new(&path) });
        }
        tree.write(&outer.path().join("tree")).unwrap();
        prop_assert_eq!(Tree::read(&outer.path().join("tree")).unwrap(), (tree, Vec::new()));
        prop_assert_eq!(outer.path().read_dir().unwrap().count(), 1);
    }

    #[test]
    fn yaml_is_read_or_blamed_on_a_line_that_exists(text in "([ab1]|: |- |\n|\r\n|  |\t|&a |\\*a|<<|[\\[\\]{},'\"#!|])+") {
        match Node::parse("f", text.as_bytes()) {
            Ok(node) => prop_assert_eq!(Node::parse("f", node.json().to_string().as_bytes()).unwrap().json(), node.json()),
            Err(problem) => prop_assert!((1..=text.lines().count() as u64 + 1).contains(&problem.line.unwrap())),
        }
    }
}
