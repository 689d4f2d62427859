use proptest::{prelude::*, test_runner::RngSeed};

use super::slot::Slot;
use crate::tree::File;

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn blocks_come_and_go_in_any_order_and_leave_the_text_as_it_was(
        text in "(\u{feff})?([a-c# é]|\n|\r\n){0,20}",
        content in "[a-z]([a-z ]|\n){0,10}[a-z]",
        first_leaves_first: bool,
    ) {
        let (original, content) = (File::new(&text), File::new(content));
        let mut slots = ["one", "two"].map(|id| Slot::Markdown(id.into()));
        let put = |file: File, slot: &Slot, content| slot.put("f", Some(&file), content).unwrap().unwrap();
        let both = slots.iter().fold(original.clone(), |file, slot| put(file, slot, Some(&content)));
        for slot in &slots {
            prop_assert_eq!(slot.get("f", &both).unwrap(), Some(content.clone()));
            prop_assert_eq!(&put(both.clone(), slot, Some(&content)), &both);
        }
        if !first_leaves_first {
            slots.reverse();
        }
        let left = slots.iter().fold(both, |file, slot| put(file, slot, None));
        // A file of nothing but blank lines has no text to keep.
        prop_assume!(text.contains(|c| !"\u{feff}\r\n".contains(c)));
        prop_assert_eq!(left, original);
    }
}
