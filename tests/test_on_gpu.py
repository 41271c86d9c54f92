import json

from testbed import on_gpu


def test_every_step_runs(tmp_path):
    """With no GPU this is a rehearsal: the engines are evaluated, and the timings skip."""
    with open(tmp_path / "gpu.jsonl", "w") as log:
        failures = on_gpu.gather(log, seconds=3600)
    _, *results = map(json.loads, (tmp_path / "gpu.jsonl").read_text().splitlines())
    assert [result for result in results if not result["ok"]] == []
    assert (failures, len(results)) == (0, len(list(on_gpu.steps())))


def test_a_step_that_is_not_reached_is_a_failure(tmp_path):
    with open(tmp_path / "gpu.jsonl", "w") as log:
        assert on_gpu.gather(log, seconds=-1) == len(list(on_gpu.steps()))
