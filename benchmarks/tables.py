"""The manual's tables of operators and of models."""

from pathlib import Path

from torchtrt_dyn.checking.files import write_whole

from .results import Result, cell

_FOLDER = Path(__file__).parent.parent / "docs" / "tables"
_PAGES = {
    "cases": ("operators", "bench -- cases --docs", "tests/acceptance.py"),
    "models": ("models", "models -- --docs", "benchmarks/zoo.py"),
}
_COLUMNS = ("name", "stock result", "pack result", "stock kernels", "pack kernels", "guards")


def write(part: str, result: Result, setup: str) -> None:
    if part not in _PAGES:
        return
    page, command, source = _PAGES[part]
    rows = [_COLUMNS, ["---"] * len(_COLUMNS), *([row[c] for c in _COLUMNS] for row in result.rows)]
    lines = [
        f"# {page.capitalize()}, beside stock",
        "",
        f"Made by `./dev {command}` from [{source}](../../{source}).",
        f"[Benchmark](../benchmark.md) has the method. {setup}",
        "",
        *(f"| {' | '.join(map(cell, row))} |" for row in rows),
    ]
    write_whole(_FOLDER / f"{page}.md", "\n".join([*lines, ""]).encode())
