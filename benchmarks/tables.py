"""The manual's tables of operators and of models."""

from pathlib import Path

from torchtrt_dyn.checking.files import write_whole

from .results import Result, cell

_FOLDER = Path(__file__).parent.parent / "docs" / "tables"
_PAGES = {
    "cases": ("operators", "bench -- cases --docs", "testbed/acceptance.py"),
    "models": ("models", "models -- --docs", "testbed/zoo"),
    "routes": ("routes", "bench -- routes --docs", "testbed/zoo"),
}
_COLUMNS = ("name", "stock result", "pack result", "stock kernels", "pack kernels", "guards")
_OF_ROUTES = (
    "name",
    *(
        f"{route} {figure}"
        for figure in ("kernels", "bytes")
        for route in ("export", "ONNX", "ranges", "no ranges")
    ),
    "ranges engines",
    "export seconds",
    "ONNX seconds",
    "stock seconds",
)


def write(part: str, result: Result, setup: str) -> None:
    if part not in _PAGES:
        return
    page, command, source = _PAGES[part]
    columns = _OF_ROUTES if part == "routes" else _COLUMNS
    rows = [columns, ["---"] * len(columns), *([row[c] for c in columns] for row in result.rows)]
    lines = [
        f"# {page.capitalize()}",
        "",
        f"Made by `./dev {command}` from [{source}](../../{source}).",
        f"[Benchmark](../benchmark.md) has the method. {setup}",
        "",
        *(f"| {' | '.join(map(cell, row))} |" for row in rows),
    ]
    write_whole({_FOLDER / f"{page}.md": "\n".join([*lines, ""]).encode()})
