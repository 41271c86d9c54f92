import json

import pytest
import timm
import torch
import torch.nn.functional as F
import transformers
from PIL import Image
from safetensors.torch import save_file
from transformers import exporters

import torchtrt_dyn
from testbed.rows import DEVICE, assert_same
from torchtrt_dyn.cli.commands import main
from torchtrt_dyn.hub import TensorRTConfig, TensorRTExporter

from ..harness import BUILDS_QUANTIZED
from . import tiny


def test_the_output_is_of_the_models_own_class(classifier):
    inputs = tiny.batch(classifier.model)
    actual, expected = classifier.model(**inputs), classifier.eager(**inputs)
    assert type(actual) is type(expected)
    assert_same(actual.logits, expected.logits, 1e-4)
    by_position = classifier.model(inputs["input_ids"], inputs["attention_mask"])
    assert_same(by_position.logits, expected.logits, 1e-4)


def test_an_argument_that_the_engine_lacks_is_refused(classifier):
    with pytest.raises(ValueError, match="output_hidden_states"):
        classifier.model(**tiny.batch(classifier.model), output_hidden_states=True)


def test_an_embedder_keeps_its_pooling(tmp_path, capsys):
    eager = tiny.saved(tiny.embedder, tmp_path / "source")
    tiny.add_pooling(tmp_path / "source")
    assert main(["build", str(tmp_path / "source"), "-o", str(tmp_path / "task")]) == 0
    capsys.readouterr()
    assert main(["run", str(tmp_path / "task"), "w1 w2"]) == 0
    expected = F.normalize(eager(torch.tensor([[4, 5]], device=DEVICE))[0].mean(1))
    assert json.loads(capsys.readouterr().out) == pytest.approx(expected[0].tolist(), abs=1e-5)


def test_run_takes_an_image(tmp_path, capsys):
    eager = tiny.saved(tiny.image_classifier, tmp_path / "source")
    (image := Image.new("RGB", (40, 30), "teal")).save(tmp_path / "teal.png")
    assert main(["build", str(tmp_path / "source"), "-o", str(tmp_path / "task")]) == 0
    capsys.readouterr()
    assert main(["run", str(tmp_path / "task"), str(tmp_path / "teal.png")]) == 0
    inputs = tiny.image_classifier()[1](image, return_tensors="pt").to(DEVICE)
    score, label = capsys.readouterr().out.split()[:2]
    best = eager(**inputs).logits[0].softmax(0).max(0)
    assert (float(score), label) == (pytest.approx(best[0].item(), abs=1e-3), f"LABEL_{best[1]}")
    assert main(["run", str(tmp_path / "task"), str(tmp_path / "source" / "config.json")]) == 2
    assert "as an image" in capsys.readouterr().err


@pytest.mark.skipif(not BUILDS_QUANTIZED, reason="TensorRT-RTX 1.4 needs a GPU for that")
def test_quantized_weights_give_a_near_answer(classifier):
    limits = {"max_batch_size": 4, "max_length": 80}
    model = torchtrt_dyn.from_pretrained(classifier.source, quantize="INT8", **limits)
    inputs = tiny.batch(model)
    assert 1e-4 < (model(**inputs).logits - classifier.eager(**inputs).logits).abs().max() < 0.3


def test_it_is_a_backend_of_transformers_exporters(classifier):
    def call(*shape):
        return {"input_ids": torch.randint(3, 40, shape, device=DEVICE)}

    config = TensorRTConfig(samples=[call(1, 2), call(4, 30)])
    exporter = exporters.AutoHfExporter.from_config(config)
    assert isinstance(exporter, TensorRTExporter)
    runner, inputs = exporter.export(classifier.eager, call(2, 9), config), call(3, 17)
    assert_same(runner(**inputs).logits, classifier.eager(**inputs).logits, 1e-4)


def test_types_of_tokens_that_the_model_ignores_are_ignored(tmp_path):
    def make():
        config = transformers.DistilBertConfig(
            vocab_size=len(tiny.WORDS), n_layers=1, dim=24, hidden_dim=8
        )
        return transformers.DistilBertModel(config), tiny.tokenizer()

    eager, model = tiny.saved(make, tmp_path), torchtrt_dyn.from_pretrained(tmp_path, max_length=16)
    inputs = tiny.batch(model)
    inputs["token_type_ids"] = torch.ones_like(inputs["input_ids"])
    assert_same(model(**inputs)[0], eager(**inputs)[0], 1e-4)


def test_a_model_of_timm_has_its_head_and_its_processor(tmp_path, capsys):
    eager = timm.create_model("test_resnet").eval()
    eager.fc.weight.data *= 100  # Else each class would be as likely as any other.
    (source := tmp_path / "source").mkdir()
    config = {"architecture": "test_resnet", "num_classes": 1000}
    config["pretrained_cfg"] = eager.pretrained_cfg
    (source / "config.json").write_text(json.dumps(config))
    save_file(eager.state_dict(), source / "model.safetensors")
    (image := Image.new("RGB", (40, 30), "teal")).save(tmp_path / "teal.png")
    assert main(["build", str(tmp_path / "source"), "-o", str(tmp_path / "task")]) == 0
    capsys.readouterr()
    assert main(["run", str(tmp_path / "task"), str(tmp_path / "teal.png")]) == 0
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(eager))
    best = eager(prepare(image)[None])[0].softmax(0).topk(5).values.tolist()
    scores = [float(line.split()[0]) for line in capsys.readouterr().out.splitlines()]
    assert scores == pytest.approx(best, abs=1e-4)
