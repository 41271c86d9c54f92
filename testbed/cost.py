"""What an engine costs, by the builder's own log, which needs no GPU.

Plain TensorRT logs less, but builds only where there is a GPU. There the engine itself is asked.
"""

import json
import logging
import re
import time
import tracemalloc
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from logging.handlers import BufferingHandler
from typing import Any
from unittest.mock import patch

from torchtrt_dyn._compat import IS_RTX, TENSORRT_LOG, TRTInterpreter, torch_tensorrt, trt
from torchtrt_dyn.runtime.cpu import builder as cpu_builder

# These entries of the log compute sizes or order streams on the host.
_NOT_KERNELS = {"shape_call", "signal", "wait", "NoOp", "Constant", "reshape"}
_OF_A_HOST_VARIABLE = "cast_hvar"


@dataclass
class Cost:
    """Summed over the engines that were built."""

    layers: int = 0
    builds: list["Build"] = field(default_factory=list)  # Those whose log was read.
    conversion_seconds: float = 0
    conversion_bytes: int = 0  # Only while tracemalloc is on.
    build_seconds: float = 0

    @property
    def kernel_names(self) -> list[str]:
        return [name for build in self._read_builds() for name in build.kernel_names]

    @property
    def kernels(self) -> int:
        return len(self.kernel_names)

    @property
    def activation_bytes(self) -> int:
        return sum(build.activation_bytes for build in self._read_builds())

    @property
    def waits(self) -> int:
        """How often the host waits for a size from the GPU."""
        return sum("devicetoshapehost" in name.lower() for name in self.kernel_names)

    def _read_builds(self) -> list["Build"]:
        """A cost that is missing must not pass for 0."""
        if not self.builds:
            raise RuntimeError("no build was seen whose log gives its cost")
        return self.builds


@dataclass
class Build:
    kernel_names: list[str]
    activation_bytes: int


@contextmanager
def measuring(reads_log: bool = True) -> Iterator[Cost]:
    """Kernels and memory come from the log, which slows the build."""
    cost = Cost()
    convert = TRTInterpreter._construct_trt_network_def

    def timed_conversion(interpreter: Any) -> None:
        tracemalloc.reset_peak()
        start, (held, _) = time.perf_counter(), tracemalloc.get_traced_memory()
        convert(interpreter)
        cost.conversion_seconds += time.perf_counter() - start
        cost.conversion_bytes += tracemalloc.get_traced_memory()[1] - held
        cost.layers += interpreter.ctx.net.num_layers

    def watched(name: str) -> Any:
        build = getattr(trt.Builder, name)

        def watched_build(builder: Any, network: Any, config: Any) -> Any:
            if reads_log:
                config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED
            with _verbose_log() if reads_log and IS_RTX else nullcontext([]) as records:
                start = time.perf_counter()
                built = build(builder, network, config)
                cost.build_seconds += time.perf_counter() - start
                if built is not None and reads_log and IS_RTX:
                    _read("\n".join(record.getMessage() for record in records), cost)
                elif built is not None and reads_log:
                    cost.builds.append(_inspected(built))
            return built

        return patch.object(trt.Builder, name, watched_build)

    with (
        patch.object(TRTInterpreter, "_construct_trt_network_def", timed_conversion),
        watched("build_serialized_network"),
        # Its log and its time would stay in the other process.
        patch.object(
            cpu_builder,
            "build_apart",
            lambda builder, *args: builder.build_serialized_network(*args),
        ),
        nullcontext() if IS_RTX else watched("build_engine_with_config"),
    ):
        yield cost


def _inspected(built: Any) -> Build:
    runtime = trt.Runtime(torch_tensorrt.logging.TRT_LOGGER)
    loaded = built if isinstance(built, trt.ICudaEngine) else runtime.deserialize_cuda_engine(built)
    text = loaded.create_engine_inspector().get_engine_information(trt.LayerInformationFormat.JSON)
    layers = json.loads(text)["Layers"]
    names = [layer["Name"] for layer in layers if _is_kernel(layer["Name"], layer["LayerType"])]
    return Build(names, loaded.device_memory_size_v2)


def _read(log: str, cost: Cost) -> None:
    entries = re.findall(r"^Name: (.*?), LayerType: (\w+)", log, re.MULTILINE)
    memory = re.search(r"Total Activation Memory: (\d+)", log)
    if not (memory and "Layers:" in log):
        raise RuntimeError("the builder's log does not list its kernels and its memory")
    names = [name for name, kind in entries if _is_kernel(name, kind)]
    cost.builds.append(Build(names, int(memory[1])))


def _is_kernel(name: str, kind: str) -> bool:
    return kind not in _NOT_KERNELS and not name.startswith(_OF_A_HOST_VARIABLE)


@contextmanager
def _verbose_log() -> Iterator[list[logging.LogRecord]]:
    handler, level = BufferingHandler(capacity=10**7), TENSORRT_LOG.level
    silenced = logging.root.manager.disable
    logging.disable(logging.NOTSET)
    TENSORRT_LOG.addHandler(handler)
    TENSORRT_LOG.setLevel(logging.DEBUG)
    try:
        with patch.object(TENSORRT_LOG, "propagate", False):
            yield handler.buffer
    finally:
        logging.disable(silenced)
        TENSORRT_LOG.setLevel(level)
        TENSORRT_LOG.removeHandler(handler)
