"""What cannot be used is refused with its cause, and not with an error from deep inside."""

import pytest
import torch
from torch import nn

import torchtrt_dyn
from testbed.rows import ranged
from torchtrt_dyn._compat import torch_tensorrt
from torchtrt_dyn.errors import UsageError

either = pytest.mark.parametrize("function", [torchtrt_dyn.check, torchtrt_dyn.export])


@either
@pytest.mark.parametrize("sizes", [(1.5, 3, 4), (1, 2.5, 4), (1, 2, 2.5)], ids=str)
def test_a_size_that_is_no_whole_number(function, sizes):
    with pytest.raises(UsageError, match=r"whole numbers, unlike \(\d\.5, 4\)"):
        function(nn.ReLU(), [ranged(sizes, 4)])


def test_a_fixed_size_that_is_no_whole_number():
    with pytest.raises(UsageError, match=r"whole numbers, unlike \(2\.5, 4\)"):
        torchtrt_dyn.check(nn.ReLU(), [torch_tensorrt.Input((2.5, 4))])


@either
@pytest.mark.parametrize("place", [0, 1])
def test_a_sparse_sample(function, place):
    samples = [(torch.eye(2),)]
    samples.insert(place, (torch.eye(3).to_sparse(),))
    with pytest.raises(UsageError, match="input is sparse"):
        function(nn.ReLU(), samples=samples)


@either
@pytest.mark.parametrize("domain", [(0, torch.inf), (-torch.inf, 0)], ids=str)
def test_an_infinite_tensor_domain(function, domain):
    with pytest.raises(UsageError, match="tensor_domain of input must be finite"):
        function(nn.ReLU(), [ranged((1, 2, 3), 4, tensor_domain=domain)])


def test_a_huge_opt_size_is_refused_before_it_is_allocated(monkeypatch):
    monkeypatch.setattr(torch, "rand", lambda *_, **__: pytest.fail("it was allocated"))
    with pytest.raises(UsageError, match="1,099,511,627,776 elements at opt"):
        ranged((1, 2**40, 2**40))


def test_a_program_on_the_meta_device():
    with torch.device("meta"):
        program = torch.export.export(nn.Linear(4, 2), (torch.ones(3, 4),))
    with pytest.raises(UsageError, match="weight is on the meta device"):
        torchtrt_dyn.check(program)
