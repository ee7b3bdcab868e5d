"""Lays a CPU model's weights out once, as oneDNN would otherwise do again at every token."""

import torch

from rollout.models.machine import cpu_has_bfloat16

_TYPICAL_ROWS = 64


class _PackedLinear(torch.nn.Module):
    def __init__(self, linear: torch.nn.Linear) -> None:
        super().__init__()
        self.packed = torch.ops.mkldnn._reorder_linear_weight(linear.weight, _TYPICAL_ROWS)
        self.bias = linear.bias

    def forward(self, states: torch.Tensor) -> torch.Tensor:
        output: torch.Tensor = torch.ops.mkldnn._linear_pointwise(
            states, self.packed, self.bias, "none", [], ""
        )
        return output


def pack_weights(model: torch.nn.Module) -> None:
    """Replace the bfloat16 linear layers, if the model is on a CPU that has bfloat16 units."""
    if not (torch.backends.mkldnn.is_available() and cpu_has_bfloat16()):
        return
    for name in [name for name, layer in model.named_modules() if type(layer) is torch.nn.Linear]:
        linear = model.get_submodule(name)
        assert isinstance(linear, torch.nn.Linear)
        if linear.weight.is_cpu and linear.weight.dtype == torch.bfloat16:
            model.set_submodule(name, _PackedLinear(linear))
