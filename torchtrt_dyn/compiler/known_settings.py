"""Torch-TensorRT's settings. It ignores a keyword that it does not know, such as a misspelt one."""

import inspect
from collections.abc import Mapping
from dataclasses import fields
from difflib import get_close_matches
from typing import Any

from .._compat import torch_tensorrt
from ..errors import UsageError
from .settings import DEPRECATED

# The pack gives these their meaning on every release.
_OF_THE_PACK = {"enabled_precisions", "use_explicit_typing", "debug", *DEPRECATED}

# Those that only some of the supported releases name.
_OF_SOME_RELEASES = """
_autocast_calibrated_high_precision_nodes accuracy_algorithm accuracy_atol accuracy_rtol
accuracy_threshold autocast_excluded_node_names autocast_model_regions build_route
collapse_high_rank_permutes convert_antialiased_resize deduplicate_weights
disabled_constant_fold_exclusions fallback_data_dependent_ops
fallback_pytorch_plugin_ops fold_shared_kv_attention max_partition_size
release_weights_after_build replace_interleave_stack_with_cat target_compute_capabilities
tune_build_route_file tune_build_routes tuning_cache_file tuning_continue
tuning_dry_run tuning_search tuning_timeout_s use_complex_decomposition
"""


def refuse_unknown(settings: Mapping[str, Any]) -> None:
    compile = torch_tensorrt.dynamo.compile
    known = {
        *inspect.signature(compile).parameters,
        *(field.name for field in fields(torch_tensorrt.dynamo.CompilationSettings)),
        *_OF_THE_PACK,
    } - {"kwargs", "exported_program"}
    for name in sorted(settings.keys() - known):
        if name not in _OF_SOME_RELEASES.split():
            similar = get_close_matches(name.lower(), [*known, "equal", "multiple_of", "waive"], 1)
            hint = "".join(f" Did you mean {other!r}?" for other in similar)
            raise UsageError(f"No supported Torch-TensorRT has the setting {name!r}.{hint}")
        if settings[name]:  # One that is off asks for nothing.
            raise UsageError(
                f"Torch-TensorRT {torch_tensorrt.__version__} would ignore the setting {name!r}. "
                "Leave it out, or install a release that has it."
            )
