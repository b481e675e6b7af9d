"""What the dense models share: one array of inputs, and perhaps a switch for dropout.

Stock branches on that switch as a tensor, which keeps Dynamo from capturing anything.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from torch import Tensor

from dc_compile.errors import Unsupported
from dc_compile.families.forward import ForwardFamily


def features_and_switch(inputs: Any) -> tuple[np.ndarray, bool | None]:
    if not isinstance(inputs, list | tuple) or len(inputs) not in (1, 2):
        raise Unsupported("a batch's inputs are not the features and a dropout switch")
    features, *switch = inputs
    if not isinstance(features, np.ndarray) or features.dtype not in (np.float32, np.float64):
        raise Unsupported("the features are not an array of float32 or float64")
    if switch and (np.size(switch[0]) != 1 or isinstance(switch[0], Tensor)):
        raise Unsupported("the dropout switch is not one number")
    return features, bool(np.any(switch[0])) if switch else None


class SwitchedFamily(ForwardFamily):
    def sample(self, inputs: Any, rows: int) -> Any:
        return [inputs[0][:rows], *[np.array(0.0)] * (len(inputs) - 1)]
