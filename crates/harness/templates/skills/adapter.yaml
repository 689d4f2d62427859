template:
  id: skills
  version: "1.0"
  contract: "1"
  name: Prompt and skills
exports:
  context: ADAPTER.md
  skills: skills
structure:
  learnable:
    - path: ADAPTER.md
      format: {text: true, max_bytes: 30000}  # Codex reads only 32 KiB of instructions
    - path: skills/**
      format: {text: true, max_bytes: 8000, max_files: 16}
  fixed:
    - EVOLVER.md
    - README.md
