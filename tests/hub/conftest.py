from types import SimpleNamespace

import pytest

import torchtrt_dyn

from . import tiny


def built(make, root):
    eager = tiny.saved(make, root / "source")
    model = torchtrt_dyn.from_pretrained(root / "source", max_batch_size=4, max_length=80)
    model.save_pretrained(root / "task")
    return SimpleNamespace(eager=eager, model=model, source=root / "source", folder=root / "task")


@pytest.fixture(scope="session")
def decoder(tmp_path_factory):
    return built(tiny.decoder, tmp_path_factory.mktemp("decoder"))


@pytest.fixture(scope="session")
def translator(tmp_path_factory):
    return built(tiny.translator, tmp_path_factory.mktemp("translator"))


@pytest.fixture(scope="session")
def classifier(tmp_path_factory):
    return built(tiny.classifier, tmp_path_factory.mktemp("classifier"))
