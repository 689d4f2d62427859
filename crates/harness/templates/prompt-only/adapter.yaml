template:
  id: prompt-only
  version: "1.0"
  contract: "1"
  name: Prompt only
exports:
  context: ADAPTER.md
structure:
  learnable:
    - path: ADAPTER.md
      format: {text: true, max_bytes: 30000}  # Codex reads only 32 KiB of instructions
  fixed:
    - EVOLVER.md
    - README.md
