"""The functions of `torch_tensorrt.dynamo` that take a program, as the pack's driver answers them.

Each is given the function that it replaces, and then that function's arguments.
"""

import platform
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram

from .._compat import RELEASE, compiler, torch_tensorrt
from ..errors import UsageError
from .driver import build_plan, compile_program, read_program

Stock = Callable[..., Any]

_NOT_FOR_WINDOWS = "use_python_runtime lazy_engine_init cache_built_engines reuse_cached_engines"


def compile(
    stock: Stock, exported_program: ExportedProgram, inputs: Any = None, **settings: Any
) -> torch.nn.Module:
    if settings.get("enable_cross_compile_for_windows"):
        raise UsageError("To build for Windows, call cross_compile_for_windows.")
    return compile_program(exported_program, *_inputs(inputs, settings), settings)


def compile_for_windows(
    stock: Stock, exported_program: ExportedProgram, inputs: Any = None, **settings: Any
) -> Any:
    if not torch_tensorrt.ENABLED_FEATURES.windows_cross_compile or platform.system() != "Linux":
        return stock(exported_program, inputs, **settings)  # It says why it cannot.
    settings |= dict.fromkeys(_NOT_FOR_WINDOWS.split(), False)
    settings["enable_cross_compile_for_windows"] = True
    return compile_program(exported_program, *_inputs(inputs, settings), settings)


def convert_to_plan(
    stock: Stock, exported_program: ExportedProgram, inputs: Any = None, **settings: Any
) -> bytes:
    compilation = read_program(exported_program, *_inputs(inputs, settings), settings)
    given = compilation.for_stock
    specs = list(given["sample_arg_inputs"]), given["sample_kwarg_inputs"]
    compilation.for_stock = {
        "inputs": compiler.get_flat_args_with_check(exported_program, *specs)[0],
        "engine_cache": given["engine_cache"],
        **(_binding_names(exported_program, settings) if RELEASE >= (2, 14) else {}),
    }
    result = build_plan(compilation, settings.get("lift_mutable_buffers", False))
    return bytes(result.serialized_engine)


def _inputs(inputs: Any, settings: dict[str, Any]) -> tuple[Sequence[Any], Any]:
    args, kwargs = settings.pop("arg_inputs", None), settings.pop("kwarg_inputs", None)
    if (inputs is None and args is None and kwargs is None) or not (inputs is None or args is None):
        raise AssertionError("Give one of inputs and arg_inputs, or only kwarg_inputs.")
    args = next((given for given in (inputs, args) if given is not None), ())
    return args if isinstance(args, Sequence) else [args], kwargs or {}


def _binding_names(program: ExportedProgram, settings: dict[str, Any]) -> dict[str, Any]:
    specs = zip(
        ("arg_input", "kwarg_input", "output"), compiler._binding_name_specs(program), strict=True
    )
    args, kwargs, outputs = (
        compiler._resolve_pytree_binding_names(
            settings.get(f"{role}_binding_names"), role=role, expected_spec=spec
        )
        for role, spec in specs
    )
    inputs = None if args is None and kwargs is None else [*(args or ()), *(kwargs or ())]
    if repeated := [x for x in inputs or () if [*(inputs or ()), *(outputs or ())].count(x) > 1]:
        raise UsageError(f"The binding name {repeated[0]!r} is given twice.")
    return {"input_binding_names": inputs, "output_binding_names": outputs}
