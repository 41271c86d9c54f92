import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import torchtrt_dyn
from testbed.engines import compiling
from testbed.refitting import as_with_a_gpu
from testbed.rows import DEVICE, assert_same
from torchtrt_dyn.cli.commands import main
from torchtrt_dyn.hub import building, loading
from torchtrt_dyn.hub.folders import MANIFEST

from . import tiny

LIMITS = ["--max-batch-size", "4", "--max-length", "80"]


def edit(folder, **changes):
    manifest = json.loads((folder / MANIFEST).read_text())
    (folder / MANIFEST).write_text(json.dumps(manifest | changes))


def assert_generates_alike(model, eager):
    inputs = {**tiny.batch(model), "max_new_tokens": 6}
    assert_same(model.generate(**inputs), eager.generate(**inputs))


def test_run_prints_eagers_text(decoder, capsys):
    assert main(["run", str(decoder.folder), "w1 w2", "--max-new-tokens", "6"]) == 0
    ids = decoder.eager.generate(torch.tensor([[4, 5]], device=DEVICE), max_new_tokens=6)[0, 2:]
    text = decoder.model.processor.decode(ids, skip_special_tokens=True)
    assert text and capsys.readouterr().out.strip() == text


def test_with_a_gpu_a_folder_of_format_1_needs_only_its_plans(translator, tmp_path, monkeypatch):
    """Plans are for one TensorRT, so they are new. The rest of the manifest was stored."""
    stored = json.loads(Path(__file__).with_name("format_1.json").read_text())
    source = shutil.copytree(translator.source, tmp_path / "source")
    with compiling(DEVICE), as_with_a_gpu():
        model = torchtrt_dyn.from_pretrained(source, max_batch_size=4, max_length=80)
        model.save_pretrained(tmp_path / "task")
        shutil.rmtree(source)
        stored["layout"]["has_token_profile"] = model.layout.has_token_profile
        edit(
            tmp_path / "task", **{key: stored[key] for key in stored.keys() - {"files", "tensorrt"}}
        )
        monkeypatch.setattr(loading, "_can_run_plans", lambda: True)
        assert_generates_alike(torchtrt_dyn.from_pretrained(tmp_path / "task"), translator.eager)
    assert sorted(x.name for x in (tmp_path / "task").iterdir()) == sorted(
        [MANIFEST, *stored["files"]]
    )


def test_building_the_same_again_does_nothing(classifier, monkeypatch, capsys):
    monkeypatch.setattr(building, "build", None)
    assert main(["build", str(classifier.source), "-o", str(classifier.folder), *LIMITS]) == 0
    assert "up to date" in capsys.readouterr().out


def test_an_unsound_build_writes_nothing(classifier, tmp_path, monkeypatch, capsys):
    def lacking_an_operator(self, hidden):
        return hidden[:, 0].lgamma()

    monkeypatch.setattr(type(classifier.eager.bert.pooler), "forward", lacking_an_operator)
    assert main(["build", str(classifier.source), "-o", str(tmp_path / "task"), *LIMITS]) == 1
    assert "lgamma" in capsys.readouterr().out and not list(tmp_path.iterdir())


def test_a_folder_with_other_files_is_not_replaced(classifier, tmp_path):
    folder = shutil.copytree(classifier.folder, tmp_path / "task")
    (folder / "notes.txt").write_text("mine")
    with pytest.raises(ValueError, match=r"notes\.txt"):
        classifier.model.save_pretrained(folder)
    assert (folder / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda folder: (folder / "model.plan").unlink(), "damaged.*missing"),
        (lambda folder: (folder / "model.plan").write_bytes(b"x"), "damaged.*changed"),
        (lambda folder: (folder / MANIFEST).write_text("{"), "damaged.*cannot be read"),
        (lambda folder: (folder / MANIFEST).unlink(), "damaged"),
        (lambda folder: edit(folder, tensorrt="TensorRT 8.6"), r"built by TensorRT 8\.6"),
        (lambda folder: edit(folder, format=99), "later release"),
    ],
)
def test_a_folder_that_cannot_be_loaded_says_why(classifier, tmp_path, change, message):
    change(folder := shutil.copytree(classifier.folder, tmp_path / "task"))
    with pytest.raises(ValueError, match=message):
        torchtrt_dyn.from_pretrained(folder)


def test_a_folder_keeps_its_limits(classifier):
    with pytest.raises(ValueError, match="max_length=80"):
        torchtrt_dyn.from_pretrained(classifier.folder, max_length=200)


def test_what_is_no_model_says_so(tmp_path):
    with pytest.raises(ValueError, match="holds no model"):
        torchtrt_dyn.from_pretrained(tmp_path)
    with pytest.raises(ValueError, match="no model of that name"):
        torchtrt_dyn.from_pretrained(tmp_path / "no" / "such")


def test_a_repositorys_code_does_not_run_unasked(classifier, tmp_path):
    folder = shutil.copytree(classifier.source, tmp_path / "source")
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = json.loads((folder / "config.json").read_text())
    config |= {"architectures": ["Own"], "auto_map": {"AutoModel": "own.Own"}}
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(ValueError, match="trust_remote_code"):
        torchtrt_dyn.from_pretrained(folder)
    assert not (tmp_path / "ran").exists()


def test_a_weight_that_the_plans_would_hold_twice_lies_beside_them(decoder, translator):
    for task in decoder, translator:
        (table,) = load_file(task.folder / "shared.safetensors", str(DEVICE)).values()
        assert_same(table, task.eager.get_input_embeddings().weight)
