"""Which process of a distributed run this is. It imports no framework."""

from __future__ import annotations

import sys
from typing import NamedTuple


class Rank(NamedTuple):
    number: int = 0
    ranks: int = 1


def running_rank() -> Rank | None:
    """None unless a process group of PyTorch's is running."""
    distributed = sys.modules.get("torch.distributed")
    if distributed is None or not (distributed.is_available() and distributed.is_initialized()):
        return None
    return Rank(distributed.get_rank(), distributed.get_world_size())
