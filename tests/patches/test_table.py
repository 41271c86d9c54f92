"""docs/patches.md says what the code does."""

import re

from torchtrt_dyn.about import FOLDER
from torchtrt_dyn.patches.table import PATCHES, SAVING

from ..harness import DOCS

TEXT = (DOCS / "patches.md").read_text("utf-8")


def row(patch):
    module, _, name = patch.target.partition(":")
    releases = "2.11" if patch.before <= (2, 14) else "from {}.{}".format(*patch.since)
    releases = "all" if releases == "from 2.11" else releases
    releases = "before 2.15" if patch.before == (2, 15) else releases
    return f"| `{module.rpartition('.')[2]}.{name}` | {patch.why} | {releases} |"


def test_each_lasting_patch_has_its_row():
    section = TEXT.split("## From the import on")[1].split("\n## ")[0]
    assert re.findall(r"^\| `.*", section, re.MULTILINE) == list(map(row, [*PATCHES, SAVING]))


def test_each_module_that_changes_tracing_is_named():
    files = (FOLDER / "capture").rglob("*.py")
    names = {
        f.stem
        for f in files
        if re.search(r"\bpatch\b|\bAdapter\(|\(Intercepting\)", f.read_text("utf-8"))
    }
    helpers = {"__init__", "overriding", "adapter", "diagnosis", "values"}
    assert {name for name in names - helpers if f"`{name}`" not in TEXT} == set()
