"""Development sessions. They share `.venv`, because PyTorch and TensorRT take 6 GB."""

import os
import shutil
import sys
from pathlib import Path

import nox

nox.options.default_venv_backend = "none"
nox.options.sessions = ["ruff", "mypy", "tests"]

VENV = Path(__file__).parent / ".venv"
ON_EVERY_CORE = ["-n", "auto", "--dist", "worksteal"]
STACK = ["torch==2.14.1", "torchvision==0.29.1", "torch-tensorrt-rtx==2.14.0"]
PLAIN = [name.replace("-rtx", "") for name in STACK]
RELEASES = {
    "2.15": ["torch==2.15.0", "torchvision==0.29.2", "tensorrt-rtx==1.7.1.116", "dllist", "psutil"],
    "2.14": STACK,
    "2.11": [
        "torch==2.11.0",
        "torchvision==0.26.0",
        "torch-tensorrt-rtx==2.11.0",
        "tensorrt-rtx==1.4.0.76",
    ],
}


def environment(session: nox.Session, *requirements: str, folder: Path = VENV) -> str:
    """Install `requirements` into a virtual environment, and return its interpreter."""
    python = folder / "bin" / "python"
    if not python.exists():
        session.run(sys.executable, "-m", "venv", str(folder))
    session.run(str(python), "-m", "pip", "install", *requirements, silent=True)
    return str(python)


def project(session: nox.Session, *extras: str) -> str:
    """With `TENSORRT=trt`, on plain TensorRT. It cannot share an environment with TensorRT-RTX."""
    kind = os.environ.get("TENSORRT", "rtx")
    if kind not in ("rtx", "trt"):
        session.error(f"TENSORRT must be rtx or trt, not {kind!r}")
    stack, folder = (STACK, VENV) if kind == "rtx" else (PLAIN, Path(".nox", "trt").resolve())
    wanted = f".[{','.join([kind, *extras])}]"
    return environment(session, *stack, "--editable", wanted, folder=folder)


@nox.session
def demo(session: nox.Session) -> None:
    """Compile SqueezeNet with the pack and with stock."""
    session.run(project(session), "-m", "torchtrt_dyn", "demo")


@nox.session
def tests(session: nox.Session) -> None:
    """Run the tests: on real engines where there is a GPU, on the CPU evaluation elsewhere."""
    session.run(project(session, "test"), "-m", "pytest", *ON_EVERY_CORE, *session.posargs)


@nox.session
def chains(session: nox.Session) -> None:
    """Try random chains of operators against eager: 20,000, or as many as you give."""
    count = {"CHAINS": session.posargs[0] if session.posargs else "20000"}
    session.run(
        project(session, "test"), "-m", "pytest", *ON_EVERY_CORE, "tests/test_chains.py", env=count
    )


@nox.session
def opinfo(session: nox.Session) -> None:
    """Try PyTorch's own samples of every inference operator, with dynamic sizes."""
    session.run(project(session, "test"), "-m", "testbed.sweep_opinfo", *session.posargs)


@nox.session
def gpu(session: nox.Session) -> None:
    """On a machine with a GPU, gather the evidence that real engines run, in about 10 minutes."""
    session.run(project(session, "test"), "-m", "testbed.on_gpu", *session.posargs)


@nox.session
def thorough(session: nox.Session) -> None:
    """Run the tests with every row in every mode, and with more of PyTorch's samples."""
    python = project(session, "test")
    session.run(python, "-m", "pytest", *ON_EVERY_CORE, *session.posargs, env={"THOROUGH": "1"})


@nox.session
def bench(session: nox.Session) -> None:
    """Measure the pack beside stock."""
    session.run(project(session, "test"), "-m", "benchmarks", *session.posargs)


@nox.session
def models(session: nox.Session) -> None:
    """Take unmodified library models to one engine each, pretrained ones among them."""
    session.run(
        project(session, "test"), "-m", "benchmarks", "models", "pretrained", *session.posargs
    )


@nox.session
def libraries(session: nox.Session) -> None:
    """Take every architecture of transformers, timm and diffusers to an engine. It resumes."""
    session.run(project(session, "test"), "-m", "benchmarks.libraries", *session.posargs)


@nox.session
@nox.parametrize("release", list(RELEASES), ids=list(RELEASES))
def compat(session: nox.Session, release: str) -> None:
    """Run the tests on each supported release, in an environment of its own."""
    folder = VENV if RELEASES[release] is STACK else Path(".nox", release).resolve()
    python = environment(session, *RELEASES[release], "--editable", ".[test]", folder=folder)
    (packages,) = folder.glob("lib/python*/site-packages")
    if release == "2.11":
        # This subpackage of TensorRT-RTX 1.4 fails on import.
        shutil.rmtree(packages / "tensorrt_rtx" / "plugin", ignore_errors=True)
    if release == "2.15" and not (packages / "torch_tensorrt").exists():
        environment(session, "--no-deps", "torch-tensorrt==2.15.0", folder=folder)
        turn_into_rtx(packages)
    session.run(python, "-m", "pytest", *ON_EVERY_CORE, *session.posargs)


def turn_into_rtx(packages: Path) -> None:
    """2.15 has no RTX wheel. Its Python code picks TensorRT-RTX by the distribution's name."""
    shutil.rmtree(packages / "torch_tensorrt" / "lib")
    for extension in packages.glob("torch_tensorrt/_C*.so"):
        extension.unlink()
    (info,) = packages.glob("torch_tensorrt-*.dist-info")
    metadata = info / "METADATA"
    lines = metadata.read_text("utf-8").splitlines(keepends=True)
    lines = ["Name: torch-tensorrt-rtx\n" if line.startswith("Name:") else line for line in lines]
    metadata.write_text("".join(lines), "utf-8")
    info.rename(info.with_name(info.name.replace("torch_tensorrt", "torch_tensorrt_rtx")))


@nox.session
def ruff(session: nox.Session) -> None:
    """Lint all code, and check its format and the direction of its imports."""
    python = project(session, "lint")
    session.run(python, "-m", "ruff", "check", ".")
    session.run(python, "-m", "ruff", "format", "--check", ".")
    session.run(str(Path(python).with_name("lint-imports")), "--no-cache")


@nox.session
def mypy(session: nox.Session) -> None:
    """Check the source's types, strictly."""
    session.run(project(session, "lint", "hub"), "-m", "mypy")
