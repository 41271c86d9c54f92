"""What samples say beyond their ranges, and the forms in which a model and its calls may come."""

import pytest
import torch
from torch import nn

import torchtrt_dyn
from testbed.rows import DEVICE, layer
from torchtrt_dyn.capture.calls import Call
from torchtrt_dyn.capture.inferred import relations_in

from .decoders import decoder, step, steps


def relations(**shapes):
    """Each input has a shape for each sample."""
    calls = [Call(tuple(map(torch.empty, call)), {}) for call in zip(*shapes.values(), strict=True)]
    return list(relations_in(calls, shapes))


def test_a_sum_holds_in_every_sample_or_is_not_inferred():
    assert relations(a=[1, 2, 5], b=[3, 7, 4], c=[4, 9, 9]) == [
        ["c.shape[0]", "a.shape[0] + b.shape[0]"]
    ]
    assert relations(a=[1, 2, 5], b=[3, 7, 4], c=[4, 9, 10]) == []


def test_a_constant_needs_three_lengths_or_an_axis_that_has_it():
    inferred = [["b.shape[0]", "a.shape[0] + 3"]]
    assert relations(a=[2, 5], b=[5, 8]) == relations(a=[2, 5, 5], b=[5, 8, 8]) == []
    assert relations(a=[2, 5, 6], b=[5, 8, 9]) == inferred
    assert relations(a=[2, 5], b=[5, 8], new=[3, 3]) == inferred


def test_axes_of_one_input_are_not_related():
    assert relations(image=[(4, 4), (6, 6), (9, 9)]) == []
    assert relations(image=[(4, 6), (6, 8), (9, 11)]) == []
    assert relations(volume=[(1, 3, 4), (2, 7, 9), (5, 4, 9)]) == []


def test_a_length_that_grows_with_the_batch_does_so_by_chance():
    found = relations(a=[1, 2, 3], b=[1, 2, 3], c=[5, 6, 7])
    assert found == [["a.shape[0]", "b.shape[0]"]]


class Masked(nn.Module):
    def forward(self, past, new, mask):
        return torch.cat([past, new], 1) * mask


def masked(batch, past, new):
    return tuple(torch.rand(batch, n, device=DEVICE) for n in (past, new, past + new))


def test_a_masks_length_is_the_past_plus_the_new():
    samples = [masked(1, 3, 1), masked(2, 10, 4), masked(3, 20, 7)]
    report = torchtrt_dyn.check(Masked(), samples=samples)
    assert report.ok, str(report)
    assert report.as_json()["relations"] == [
        ["past.shape[0]", "new.shape[0]", "mask.shape[0]"],
        ["mask.shape[1]", "new.shape[1] + past.shape[1]"],
    ]
    assert "These hold in every sample" in str(report)
    assert "mask.shape[1] equals new.shape[1] + past.shape[1]" in str(report)
    past, new, mask = masked(2, 17, 2)
    torch.testing.assert_close(report.run(past, new, mask), Masked()(past, new, mask))
    with pytest.raises((RuntimeError, ValueError)):
        report.run(past, new, mask[:, 1:])


@torch.no_grad()
def assert_eagers_answers(report, model, *sizes):
    ours, eagers = (run(**step(model, *sizes)) for run in (report.run, model))
    torch.testing.assert_close(ours.logits, eagers.logits, atol=1e-2, rtol=1e-2)
    for a, b in zip(ours.past_key_values.layers, eagers.past_key_values.layers, strict=True):
        torch.testing.assert_close((a.keys, a.values), (b.keys, b.values), atol=1e-2, rtol=1e-2)


def test_a_decoder_with_a_cache_of_12_layers_is_one_engine_and_one_screen():
    model = decoder(layers=12)
    report = torchtrt_dyn.check(model, samples=steps(model))
    assert report.ok, str(report)
    assert_eagers_answers(report, model, 2, 13, 3)
    found, lines = report.as_json(), str(report).splitlines()
    assert len(lines) <= 50 and "and 11 more like it" in str(report), str(report)
    assert (len(found["inputs"]), len(found["outputs"])) == (2 + 24, 1 + 24)
    assert all(len(run["inputs"]) == 2 + 24 for run in found["runs"])


@pytest.mark.parametrize("typical", [4, 10])
def test_a_cache_with_a_sliding_window_has_no_blockers(typical):
    model = decoder(layers=1, window=8)
    samples = [step(model, *sizes) for sizes in [(1, 2, 1), (2, typical, 3), (3, 20, 4)]]
    report = torchtrt_dyn.check(model, samples=samples)
    assert report.ok, str(report)
    assert any(group[-1].startswith("min(") for group in report.relations)
    for past in (4, 7, 15):  # Before the window is full, as it is, and after.
        assert_eagers_answers(report, model, 2, past, 3)


class Autoencoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.down, self.up = nn.Linear(6, 2), nn.Linear(2, 6)

    def forward(self, x):
        return self.decode(self.down(x))

    def decode(self, latents):
        return self.up(latents).tanh()


def test_a_bound_method_is_a_model():
    vae = layer(Autoencoder()).model
    first, second, other = (torch.rand(n, 2, device=DEVICE) for n in (1, 8, 5))
    report = torchtrt_dyn.check(vae.decode, samples=[(first,), (second,)])
    assert report.ok and [x["name"] for x in report.as_json()["inputs"]] == ["latents"], str(report)
    torch.testing.assert_close(report.run(other), vae.decode(other), atol=1e-3, rtol=1e-3)
    program = torchtrt_dyn.export(vae.decode, samples=[(first,), (second,)])
    torch.testing.assert_close(program.module()(other), vae.decode(other))


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(9, 4)

    def forward(self, input_ids, attention_mask=None):
        return self.table(input_ids) * attention_mask[..., None]


def encoded(*shape):
    from transformers import BatchEncoding

    ids = torch.randint(9, shape, device=DEVICE)
    return BatchEncoding({"attention_mask": ids % 2, "input_ids": ids})


def test_a_tokenizers_result_as_one_positional_argument():
    model, other = layer(Encoder()).model, encoded(2, 5)
    report = torchtrt_dyn.check(model, samples=[(encoded(1, 3),), (encoded(3, 8),)])
    assert report.ok, str(report)
    torch.testing.assert_close(report.run(**other), model(**other))
    for inputs in (other, [other]):
        program = torchtrt_dyn.export(model, inputs)
        torch.testing.assert_close(program.module()(**other), model(**other))
