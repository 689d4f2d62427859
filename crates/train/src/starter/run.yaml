# An echo task that trains offline: ostler harness train --config run.yaml
# Paths are relative to this file.
template: TEMPLATE

data:
  tasks: tasks.jsonl
  train: train.txt
  val: val.txt
  test: test.txt
  step_size: 3

# To train with a real model, name `chat` as the agent and `reflect` as the evolver, and add:
# llm: {model: gpt-4o-mini, api_key_env: OPENAI_API_KEY}
agent:
  name: sh agent.sh
evolver:
  name: sh learner.sh

judge:
  name: exact

sandbox:
  enforce: best_effort # Remove this line to refuse to train where there is no sandbox.

trainer:
  run_name: echo
  epochs: 2
  budget: {usd: 1}
