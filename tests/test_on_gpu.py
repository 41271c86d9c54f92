import json

from testbed import on_gpu, uses
from testbed.assumptions import ASSUMPTIONS


def test_every_step_runs(tmp_path, monkeypatch):
    """With no GPU this is a rehearsal: the engines are evaluated, and the timings skip."""
    monkeypatch.setattr(uses, "KINDS", {"state": uses.KINDS["state"]})  # test_uses has the others.
    with open(tmp_path / "gpu.jsonl", "w") as log:
        failures = on_gpu.gather(log, seconds=3600)
    _, *results = map(json.loads, (tmp_path / "gpu.jsonl").read_text().splitlines())
    assert [result for result in results if not result["ok"]] == []
    assert (failures, len(results)) == (0, len(list(on_gpu.steps())))


def test_a_step_that_is_not_reached_is_a_failure(tmp_path):
    with open(tmp_path / "gpu.jsonl", "w") as log:
        assert on_gpu.gather(log, seconds=-1) == len(list(on_gpu.steps()))


def test_assumptions_come_first_and_a_real_model_last():
    names = [name for name, _ in on_gpu.steps()]
    assert names[: len(ASSUMPTIONS)] == list(ASSUMPTIONS)
    assert names[-2:] == ["speed", "pretrained"]


def test_a_crash_costs_one_step(tmp_path):
    file, names = tmp_path / "gpu.jsonl", ["first", "crashing", "last"]

    def run_from(number):
        with file.open("a") as log:
            print(json.dumps({"step": names[number], "ok": True}), file=log)
        return 0 if number else -11

    assert on_gpu.supervise(file, names, run_from) == 1
    results = map(json.loads, file.read_text().splitlines())
    assert [(r["step"], r["ok"]) for r in results] == [(n, n != "crashing") for n in names]
