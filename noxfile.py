"""Development sessions. They share `.venv`, because PyTorch and TensorRT take 6 GB."""

import sys
from pathlib import Path

import nox

nox.options.default_venv_backend = "none"
nox.options.sessions = ["ruff", "mypy", "tests"]

VENV = Path(__file__).parent / ".venv"
STACK = ["torch==2.14.1", "torchvision==0.29.1", "torch-tensorrt-rtx==2.14.0"]


def environment(session: nox.Session, *requirements: str, folder: Path = VENV) -> str:
    """Install `requirements` into a virtual environment, and return its interpreter."""
    python = folder / "bin" / "python"
    if not python.exists():
        session.run(sys.executable, "-m", "venv", str(folder))
    session.run(str(python), "-m", "pip", "install", *requirements, silent=True)
    return str(python)


def project(session: nox.Session, *extras: str) -> str:
    return environment(session, *STACK, "--editable", f".[{','.join(['rtx', *extras])}]")


@nox.session
def demo(session: nox.Session) -> None:
    """Compile a small model with the pack and with stock."""
    session.run(project(session), "-m", "torchtrt_dyn", "demo")


@nox.session
def tests(session: nox.Session) -> None:
    """Run the tests: on real engines where there is a GPU, on the CPU evaluation elsewhere."""
    session.run(project(session, "test"), "-m", "pytest", "-n", "auto", *session.posargs)


@nox.session
def ruff(session: nox.Session) -> None:
    """Lint all code, and check its format."""
    python = project(session, "lint")
    session.run(python, "-m", "ruff", "check", ".")
    session.run(python, "-m", "ruff", "format", "--check", ".")


@nox.session
def mypy(session: nox.Session) -> None:
    """Check the source's types, strictly."""
    session.run(project(session, "lint"), "-m", "mypy")
