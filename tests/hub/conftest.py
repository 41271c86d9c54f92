from types import SimpleNamespace

import pytest

import torchtrt_dyn

from . import tiny


def built(make, root, length=80):
    eager = tiny.saved(make, root / "source")
    model = torchtrt_dyn.from_pretrained(root / "source", max_batch_size=4, max_length=length)
    model.save_pretrained(root / "task")
    return SimpleNamespace(eager=eager, model=model, source=root / "source", folder=root / "task")


@pytest.fixture(scope="session")
def decoder(tmp_path_factory):
    return built(tiny.decoder, tmp_path_factory.mktemp("decoder"), 200)


@pytest.fixture(scope="session")
def translator(tmp_path_factory):
    return built(tiny.translator, tmp_path_factory.mktemp("translator"))


@pytest.fixture(scope="session")
def classifier(tmp_path_factory):
    return built(tiny.classifier, tmp_path_factory.mktemp("classifier"))
