"""What a plan's inputs and outputs are called, and the files that it is written to."""

import os
import runpy
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch
from google.protobuf import text_format

import torchtrt_dyn
from testbed.rows import Function, ranged


class Backwards(torch.nn.Module):
    def forward(self, b, a, *, größe):
        return {"sum": a.float() + größe, "parts": [b.sum()[None], b > 0]}


@pytest.fixture(scope="module")
def report():
    inputs = [ranged((1, 2, 3), 4, dtype=torch.half), ranged(2, dtype=torch.int64)]
    return torchtrt_dyn.check(Backwards(), inputs, {"größe": torch.tensor([2.0])})


def test_a_plan_has_the_models_names_in_its_order(report):
    said = report.as_json()
    assert [x["name"] for x in said["inputs"]] == ["b", "a", "größe"]
    assert [x["name"] for x in said["outputs"]] == ["sum", "parts_0", "parts_1"]


def served(report, folder):
    """Its configuration, held to Triton's schema and to the rules of its `ValidateIOShape`."""
    report.save_triton(folder)
    # Importing the schema's package would need gRPC.
    path = Path(find_spec("tritonclient").origin).parent / "grpc" / "model_config_pb2.py"
    schema = runpy.run_path(str(path))
    config = text_format.Parse(
        (folder / "config.pbtxt").read_text("utf-8"), schema["ModelConfig"]()
    )
    for x in (*config.input, *config.output):
        assert x.name and x.data_type and x.dims and all(n == -1 or n > 0 for n in x.dims)
        assert not x.HasField("reshape") or (config.max_batch_size and x.dims == [1])
    assert config.HasField("dynamic_batching") == bool(config.max_batch_size)
    return config, schema["DataType"].Name


def test_a_triton_folder_is_one_that_the_server_takes(report, tmp_path):
    config, type_name = served(report, folder := tmp_path / "models" / "backwards")
    assert [(x.name, type_name(x.data_type), x.dims) for x in (*config.input, *config.output)] == [
        ("b", "TYPE_FP16", [-1, 4]),
        ("a", "TYPE_INT64", [2]),
        ("größe", "TYPE_FP32", [1]),
        ("sum", "TYPE_FP32", [2]),
        ("parts_0", "TYPE_FP16", [1]),
        ("parts_1", "TYPE_BOOL", [-1, 4]),
    ]
    assert (folder / "1" / "model.plan").read_bytes() == report.plans[0]
    with pytest.raises(ValueError, match="no empty folder"):
        report.save_triton(folder)
    assert os.listdir(tmp_path) == ["models"] and os.listdir(folder.parent) == ["backwards"]


@pytest.mark.parametrize(
    ("fn", "least", "largest", "dims"),
    [
        (lambda x: (x.softmax(1), x.sum(1)), 1, 8, [[-1], [-1], [1]]),
        (lambda x: x.softmax(0), 1, 0, [[-1, -1], [-1, -1]]),
        (lambda x: x.T * 2, 1, 0, [[-1, -1], [-1, -1]]),
        (lambda x: x * 2, 2, 0, [[-1, -1], [-1, -1]]),
    ],
    ids=["rows apart", "rows that meet", "the batch last", "no batch of 1"],
)
def test_triton_batches_only_rows_that_do_not_affect_each_other(fn, least, largest, dims, tmp_path):
    report = torchtrt_dyn.check(Function(fn), [ranged((least, 2, 8), (2, 3, 5))])
    config, _ = served(report, tmp_path / "model")
    assert config.max_batch_size == largest
    assert [x.dims for x in (*config.input, *config.output)] == dims


def test_triton_takes_no_scalar(tmp_path):
    report = torchtrt_dyn.check(Function(lambda x: x.sum()), [ranged((1, 2, 8))])
    with pytest.raises(ValueError, match="Give a scalar an axis"):
        report.save_triton(tmp_path / "models" / "sum")
    assert not os.listdir(tmp_path)


def test_saving_follows_a_link_and_keeps_the_mode(report, tmp_path):
    (real := tmp_path / "real.plan").touch(0o640)
    (link := tmp_path / "link.plan").symlink_to(real)
    report.save_engine(link)
    assert link.is_symlink() and real.read_bytes() == report.plans[0]
    assert real.stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize("path", ["missing/model.plan", ".", "x" * 300, 3])
def test_a_destination_that_cannot_be_written(report, path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match=r"Cannot write|must be a path"):
        report.save_engine(path)
    assert not os.listdir()
