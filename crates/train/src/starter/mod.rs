//! An echo task that trains offline, with nothing but `sh`.

/// Each file's path and text. `template` is the harness's folder as seen from `run.yaml`, or a built-in template.
pub fn files(template: &str) -> Vec<(&'static str, String)> {
    let prompts = [
        ("train", ["good morning", "is it raining?", "two cups of tea", "who is there?", "Mind the gate.", "oats"]),
        ("val", ["a grey mare", "what time is it?", "Thank you.", "fresh straw", "are we there?", "the last coach"]),
        ("test", ["where is the inn?", "a bucket of water", "Good night.", "how far now?", "new shoes", "hay"]),
    ];
    let (mut files, mut tasks) = (Vec::new(), String::new());
    for ((split, prompts), file) in prompts.into_iter().zip(["train.txt", "val.txt", "test.txt"]) {
        let mut ids = String::new();
        for (number, prompt) in (1..).zip(prompts) {
            ids += &format!("{split}-{number}\n");
            tasks +=
                &format!("{{\"id\": \"{split}-{number}\", \"prompt\": \"{prompt}\", \"expected\": \"{prompt}\"}}\n");
        }
        files.push((file, ids));
    }
    let quoted = serde_json::Value::from(template).to_string();
    files.extend([
        ("tasks.jsonl", tasks),
        ("run.yaml", include_str!("run.yaml").replace("TEMPLATE", &quoted)),
        ("agent.sh", include_str!("agent.sh").into()),
        ("learner.sh", include_str!("learner.sh").into()),
    ]);
    files
}
