"""Muon for convolutions: torch's own takes only matrices, and works in bfloat16, which most CPUs emulate."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor


def orthogonalise(matrix: Tensor) -> Tensor:
    """The matrix with its singular values moved to about 1, by five Newton–Schulz steps."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalise(matrix.T).T
    x = matrix / (matrix.norm() + 1e-12)
    # The steps act on the small Gram matrix, and their product on the wide matrix once.
    gram = x @ x.T
    product = identity = torch.eye(len(x), device=x.device)
    for _ in range(5):
        step = torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315).add_(identity, alpha=3.4445)
        product, gram = step @ product, step @ gram @ step
    return product @ x


class Muon(torch.optim.Optimizer):
    """Orthogonalised Nesterov momentum for kernels and matrices; Adam without decay for biases and norms.

    Steps are scaled to the size of AdamW's, so that `lr` and `weight_decay` mean what they do there.
    """

    def __init__(self, params: Iterable[Any], lr: float, weight_decay: float = 0.0, momentum: float = 0.9) -> None:
        super().__init__(params, {"lr": lr, "weight_decay": weight_decay, "momentum": momentum})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None:
                    self._update(weight, weight.grad, group["lr"], group["weight_decay"], group["momentum"])

    def _update(self, weight: Tensor, gradient: Tensor, lr: float, weight_decay: float, momentum: float) -> None:
        state = self.state[weight]
        if not state:
            state.update(steps=0, mean=torch.zeros_like(weight))
        state["steps"] += 1
        mean = state["mean"].lerp_(gradient, 1 - momentum)
        if weight.ndim > 1 and len(weight) > 1:
            matrix = orthogonalise(gradient.lerp(mean, momentum).flatten(1))
            weight.mul_(1 - lr * weight_decay).sub_(
                matrix.reshape(weight.shape), alpha=lr * 0.2 * max(matrix.shape) ** 0.5
            )
        else:
            square = state.setdefault("square", torch.zeros_like(weight)).lerp_(gradient.square(), 0.01)
            spread = (square / (1 - 0.99 ** state["steps"])).sqrt_().add_(1e-8)
            weight.addcdiv_(mean, spread, value=-lr / (1 - momentum ** state["steps"]))
