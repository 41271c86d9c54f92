"""A check on values is an `aten._assert_async`. Its message says whether eager waits for it."""

import re
from pathlib import Path
from traceback import FrameSummary

# A message with this start is of a check that eager makes in Python.
RAISES = "The model raises "
FAILED = "A torch._assert_async of the model has failed."


def failure_at(kind: str, frame: FrameSummary | None, text: str = "") -> str:
    """A plan is given to others, so this has no path. Values that were only traced are cut off."""
    place = f" at {Path(frame.filename).name}:{frame.lineno}" if frame else ""
    text = re.split(r"\n|FakeTensor|\b(?:zu?f|[su])\d+\b", text)[0].strip(" ([:,")[:200]
    return f"{RAISES}{kind}{place}{f': {text}' if text else '.'}"
