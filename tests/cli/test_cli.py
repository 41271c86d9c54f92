import json
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim

import torchtrt_dyn
from testbed.rows import CPU, DEVICE, Function, case, export
from torchtrt_dyn.cli.commands import main
from torchtrt_dyn.dispatch.registry import CONVERTERS
from torchtrt_dyn.graph.nodes import operator_name

from ..harness import thorough_only

ORIGIN = "CPU evaluation" if DEVICE == CPU else "GPU"
PAD = case("pad", lambda x: F.pad(x, (0, -x.shape[-1] % 4)), "b,2*c,w")


@pytest.fixture
def saved(tmp_path):
    def save(program, name="model.pt2"):
        is_program = isinstance(program, torch.export.ExportedProgram)
        torch.export.save(program if is_program else export(program, device=CPU), tmp_path / name)
        return str(tmp_path / name)

    return save


@pytest.fixture
def check(capsys):
    def run(*args):
        code = main(["check", "--json", *args])
        return code, json.loads(capsys.readouterr().out)

    return run


def verdicts(report):
    return {run["verdict"] for run in report["runs"]}


def test_sound_program(saved, check, tmp_path):
    plan = tmp_path / "model.plan"
    code, report = check(saved(PAD), "--save-engine", str(plan))
    assert (code, report["ok"], report["engines"], report["blockers"]) == (0, True, 1, [])
    assert report["values_from"] == ORIGIN
    assert verdicts(report) == {"agrees"}
    shapes = [shape for run in report["runs"] for shape in run["inputs"].values()]
    assert shapes[0] == [1, 4, 6] and shapes[-1] == [4, 12, 48] and len(shapes) > 4
    assert report["saved_engine"] == str(plan) and plan.stat().st_size > 1000
    assert {file.name for file in tmp_path.iterdir()} == {"model.pt2", "model.plan"}


def test_loaded_program_with_a_derived_size_can_be_checked_in_python(saved):
    report = torchtrt_dyn.check(torch.export.load(saved(PAD)))
    assert report.ok, str(report)


def test_wrong_engine_is_a_finding_and_is_not_saved(saved, check, tmp_path):
    plan = tmp_path / "model.plan"
    plan.write_bytes(b"earlier")
    with torchtrt_dyn.disabled():
        code, report = check(saved(PAD), "--save-engine", str(plan))
    assert code == 1 and "differs" in verdicts(report)
    assert report["saved_engine"] is None and plan.read_bytes() == b"earlier"


def test_operator_left_to_pytorch_is_a_finding(saved, capsys):
    class Model(torch.nn.Module):
        def forward(self, x):
            red = 1
            return x.relu().tile([red] * 9)[0].lgamma()

    assert main(["check", saved(case("split", Model(), "b,t"))]) == 1
    out = capsys.readouterr().out
    assert ORIGIN in out and "at most 8 axes" in out and "aten.lgamma.default" in out
    assert "test_cli.py:" in out and "tile([red] * 9)[0]" in out


def test_a_branch_that_was_not_saved_is_refused(saved, check):
    row = case(
        "branch", lambda x: F.pad(x, (0, 1)) if x.shape[0] * x.shape[1] % 2 else x + 1, "h,w"
    )
    code, report = check(saved(row))
    assert code == 1 and [blocker["kind"] for blocker in report["blockers"]] == ["guard"]
    assert verdicts(report) == {"agrees", "refused"}


@pytest.mark.skipif(DEVICE != CPU, reason="a GPU runs every layer")
def test_layer_that_the_evaluation_lacks_is_not_a_pass(saved, check, monkeypatch):
    from torchtrt_dyn.runtime.cpu.layers import EVALUATORS

    monkeypatch.delitem(EVALUATORS, "SOFTMAX")
    code, report = check(saved(case("softmax", lambda x: x.softmax(1), "b,t")))
    assert code == 1 and verdicts(report) == {"not verified"}


def test_huge_size_is_not_run_and_not_a_pass(saved, check):
    code, report = check(
        saved(
            case("huge", lambda x: x.tile(2, 1), "h,w", ranges=dict.fromkeys("hw", (2, 9, 10**5)))
        )
    )
    assert code == 1 and verdicts(report) == {"agrees", "not verified"}


def test_keywords_constants_and_token_ids(saved, check):
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.table = torch.nn.Embedding(5, 3)

        def forward(self, ids, count, *, offsets):
            return {"out": self.table(ids).tile(count, 1) + offsets["shift"]}

    args, kwargs = (torch.tensor([0, 4, 2]), 2), {"offsets": {"shift": torch.ones(3)}}
    sizes = {"ids": {0: Dim("n", max=9)}, "count": None, "offsets": {"shift": None}}
    code, report = check(saved(torch.export.export(Model(), args, kwargs, dynamic_shapes=sizes)))
    assert (code, verdicts(report)) == (0, {"agrees"}), str(report)


def test_static_program(saved, check):
    code, report = check(saved(export(PAD, "static", CPU)))
    assert (code, len(report["runs"])) == (0, 1)


def assert_refused(capsys, args, cause):
    assert main(["check", *map(str, args)]) == 2
    out, err = capsys.readouterr()
    assert out == "" and len(err.splitlines()) == 1 and cause in err, err


def test_unreadable_files(tmp_path, saved, capsys):
    path = tmp_path / "[bold]model.pt2"
    assert_refused(capsys, [path], "[bold]model.pt2': No such file")
    assert_refused(capsys, [tmp_path], "Is a directory")
    path.touch()
    assert_refused(capsys, [path], "empty")
    path.write_text("weights")
    assert_refused(capsys, [path], "torch.export.save")
    torch.save({"weight": torch.ones(1)}, path)
    assert_refused(capsys, [path], "torch.export.save")
    with zipfile.ZipFile(saved(PAD)) as whole, zipfile.ZipFile(path, "w") as damaged:
        for name in whole.namelist():
            damaged.writestr(name, b"{" if "/models/" in name else whole.read(name))
    assert_refused(capsys, [path], "Cannot load")


def test_size_with_no_upper_bound(saved, capsys):
    sizes = (({1: Dim("length")},),)
    program = torch.export.export(Function(torch.relu), (torch.ones(2, 5),), dynamic_shapes=sizes)
    assert_refused(capsys, [saved(program)], "inputs_0.shape[1] has no upper bound")


def test_bad_destination_is_refused_before_the_build(tmp_path, saved, capsys):
    model = saved(PAD)
    assert_refused(capsys, [model, "--save-engine", tmp_path / "no" / "plan"], "does not exist")
    assert_refused(capsys, [model, "--save-engine", tmp_path], "folder")
    assert_refused(capsys, [model, "--save-engine", model], "it is the model")


def test_command_prints_one_line_for_a_missing_file(tmp_path):
    launch = "import sys, _torchtrt_dyn_launcher as l; sys.exit(l.main())"
    command = [sys.executable, "-c", launch, "check", str(tmp_path / "missing.pt2")]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1)


def test_demo_compares_the_pack_with_stock(capsys):
    assert main(["demo"]) == 0
    out = capsys.readouterr().out
    ours, stock = out.split("Stock Torch-TensorRT")
    assert ORIGIN in ours and "Engines: 1" in ours and ours.count("agrees") >= 5
    assert "Not sound" in stock


def test_ops_lists_the_registry(capsys):
    assert main(["ops"]) == 0
    lines = capsys.readouterr().out.splitlines()
    listed = {line.split()[0] for line in lines}
    assert {operator_name(entry.target) for entry in CONVERTERS} <= listed
    assert any("aten.repeat.default" in line and "tile" in line for line in lines)


def test_gpus_and_settings(saved, check):
    model = saved(case("double", lambda x: (x.double() @ x.double().T @ x.double()).float(), "b,3"))
    assert check(model)[0] == 1
    code, report = check(model, "--gpu", "sm_86", "--gpu=8.9", "--set", "Truncate-Double=true")
    assert (code, report["gpus"]) == (0, ["sm_86", "sm_89"])
    assert [x["shape"] for x in report["inputs"] + report["outputs"]] == [[-1, 3]] * 2


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["missing.pt2"], "missing.pt2"),
        (["m.pt2", "--gpu", "61"], "sm_89"),
        (["m.pt2", "--set", "speed=9"], "'speed'"),
    ],
)
def test_errors_are_json_too(check, words, cause):
    code, report = check(*words)
    assert (code, report["ok"]) == (2, False) and cause in report["error"]


def rewritten(path, *changes):
    """The archive as another machine would have saved it."""
    with zipfile.ZipFile(path) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in files.items():
            for old, new in changes if name.endswith(".json") else ():
                content = content.replace(old, new)
            archive.writestr(name, content)
    return path


def test_program_from_a_gpu_with_a_librarys_own_output(saved, check):
    model = torch.nn.Sequential(torch.nn.Linear(3, 3), Function(lambda x: {"y": x + torch.ones(3)}))
    path = saved(torch.export.export(model, (torch.rand(2, 3),)))
    on_a_gpu = (b'"type": "cpu", "index": null', b'"type": "cuda", "index": 0')
    of_a_library = (
        b'\\"builtins.dict\\", \\"context\\": \\"[\\\\\\"y',
        b'\\"library.Output\\", \\"context\\": \\"[\\\\\\"y',
    )
    with zipfile.ZipFile(rewritten(path, on_a_gpu, of_a_library)) as archive:
        text = archive.read(next(n for n in archive.namelist() if n.endswith("model.json")))
    assert b"library.Output" in text and b'"cuda"' in text
    assert check(path)[0] == 0


def test_load_error_gives_its_cause(saved, check):
    code, report = check(rewritten(saved(PAD), (b"torch.ops.aten.pad", b"torch.ops.other.pad")))
    assert code == 2 and "other.pad" in report["error"]


@thorough_only
def test_python_m_is_quiet():
    done = subprocess.run(
        [sys.executable, "-m", "torchtrt_dyn", "--version"], capture_output=True, text=True
    )
    assert (done.stdout.strip(), done.stderr) == (torchtrt_dyn.about.VERSION, "")


def test_a_file_whose_checksum_fails_gives_no_plan(saved, check, tmp_path):
    model = torch.nn.Linear(4, 4)
    file = Path(saved(torch.export.export(model, (torch.ones(2, 4),))))
    weights = model.weight.detach().numpy().tobytes()
    file.write_bytes(file.read_bytes().replace(weights, bytes(len(weights))))
    code, report = check(str(file), "--save-engine", str(tmp_path / "model.plan"))
    assert code == 2 and "checksum" in report["error"] and not (tmp_path / "model.plan").exists()


def test_a_triton_folder_and_a_tolerance(saved, check, tmp_path):
    code, report = check(saved(PAD), "--save-triton", str(tmp_path / "pad"), "--tolerance", "0.01")
    assert (code, report["tolerance"], report["saved_triton"]) == (0, 0.01, str(tmp_path / "pad"))
    assert (tmp_path / "pad" / "config.pbtxt").is_file()


def test_a_program_on_the_meta_device_is_refused(saved, capsys):
    with torch.device("meta"):
        program = torch.export.export(torch.nn.Linear(4, 2), (torch.ones(3, 4),))
    program.example_inputs = (torch.ones(3, 4),), {}
    assert main(["check", saved(program)]) == 2
    assert "meta device" in capsys.readouterr().err
