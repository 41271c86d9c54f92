"""What `enable_autocast` must know of an exported program, before its operators are decomposed."""

import copy
import re
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule, Interpreter, Node

from .._compat import member_since, pytree
from ..graph.nodes import traced
from ..graph.programs import every_node, without_checks
from .passes.autocast import STAYS_FLOAT32, is_excluded


def taking_over_autocast(program: ExportedProgram, settings: Any) -> Any:
    """Note what stays in float32. Returns the settings for stock, which is to cast nothing."""
    if not settings.enable_autocast:
        return settings
    kept = _beyond_the_threshold(program, settings) | _in_the_models_regions(program, settings)
    patterns = member_since((2, 15), settings, "autocast_excluded_node_names", ())
    for node in [node for node in every_node(program.graph) if node.op == "call_function"]:
        is_named = any(re.match(pattern, node.name) for pattern in patterns)
        stays = node in kept or is_named or is_excluded(node, settings)
        node.meta["custom"] = node.meta.get("custom", {}) | {STAYS_FLOAT32: stays}
    for_stock = copy.copy(settings)
    for_stock.enable_autocast = False
    return for_stock


def _in_the_models_regions(program: ExportedProgram, settings: Any) -> set[Node]:
    """Inside `torch.autocast`, the model has chosen each precision itself."""
    is_kept = member_since((2, 15), settings, "autocast_model_regions", "keep") == "keep"
    found: set[Node] = set()
    for node in every_node(program.graph):
        if getattr(node.target, "__name__", "") == "wrap_with_autocast":
            region: Any = node.args[4]
            if is_kept or not node.args[2]:
                found.update(every_node(getattr(node.graph.owning_module, region.target).graph))
    return found


class _Measuring(Interpreter):
    def __init__(self, module: GraphModule, threshold: float) -> None:
        super().__init__(module)
        self.threshold, self.too_large = threshold, set[str]()

    def run_node(self, n: Node) -> Any:
        result = super().run_node(n)
        for x in pytree.tree_leaves(result):
            if isinstance(x, torch.Tensor) and x.is_floating_point():
                # A mask is large on purpose.
                sizes = x.abs()
                if ((sizes > self.threshold) & (sizes < torch.finfo(x.dtype).max / 2)).any():
                    self.too_large.add(n.name)
        return result


def _beyond_the_threshold(program: ExportedProgram, settings: Any) -> set[Node]:
    """The nodes that take or give a large value, for some batch of the calibration data."""
    if settings.autocast_calibration_dataloader is None:
        return set()
    module = without_checks(program).module(check_guards=False)
    measuring = _Measuring(module, settings.autocast_max_output_threshold)
    inputs = [traced(node) for node in module.graph.find_nodes(op="placeholder")]
    with torch.no_grad():
        for batch in settings.autocast_calibration_dataloader:
            # Labels may follow the inputs.
            pairs = zip(pytree.tree_leaves(batch), inputs, strict=False)
            given = (x.to(like.device) if torch.is_tensor(x) else x for x, like in pairs)
            measuring.run(*given, enable_io_processing=False)
    large = {node for node in program.graph.nodes if node.name in measuring.too_large}
    return large | {user for node in large for user in node.users}
