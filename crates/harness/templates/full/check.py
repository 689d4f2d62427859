from pathlib import Path


def check(harness: Path) -> list[dict[str, str]]:
    if (harness / "ADAPTER.md").read_text(encoding="utf-8-sig").strip():
        return []
    return [{"path": "ADAPTER.md", "problem": "the instructions are empty"}]
