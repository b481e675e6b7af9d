"""The built-in losses with their gradients. The weights already hold the division of the mean."""

from __future__ import annotations

import torch
from torch import Tensor


def weighted_loss(
    output: Tensor, labels: Tensor, weights: Tensor, classes: int
) -> tuple[Tensor, Tensor]:
    """Squared error, or cross-entropy over `classes` logits a task; and its gradient."""
    if not classes:
        error = output - labels
        weighted = error * weights
        return (weighted * error).sum(), 2 * weighted
    log_chances = output.view(output.shape[0], -1, classes).log_softmax(2)
    truth = labels.unsqueeze(2) == torch.arange(classes, device=labels.device)
    weights = weights.unsqueeze(2)
    loss = -(log_chances * weights).masked_fill(~truth, 0).sum()
    return loss, ((log_chances.exp() - truth.float()) * weights).view(output.shape)
