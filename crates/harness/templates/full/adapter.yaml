template:
  id: full
  version: "1.0"
  contract: "1"
  name: Prompt, skills, roles and tools
exports:
  context: ADAPTER.md
  skills: skills
  agents: agents
  tools:
    - name: count_words
      description: Count the words in a text.
      entrypoint: tools.py:count_words
      annotations: {readOnlyHint: true}
      input_schema:
        type: object
        properties: {text: {type: string}}
        required: [text]
        additionalProperties: false
      output_schema:
        type: object
        properties: {count: {type: integer}}
        required: [count]
        additionalProperties: false
structure:
  learnable:
    - path: ADAPTER.md
      format: {text: true, max_bytes: 30000}  # Codex reads only 32 KiB of instructions
    - path: skills/**
      format: {text: true, max_bytes: 8000, max_files: 16}
    - path: agents/*.md
      format: {frontmatter: [name, description], max_bytes: 8000, max_files: 8}
  fixed:
    - EVOLVER.md
    - README.md
    - check.py
    - tools.py
check: check.py:check
