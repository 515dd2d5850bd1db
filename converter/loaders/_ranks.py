"""Which process of a distributed run this is. It imports no framework."""

from __future__ import annotations

import sys
from typing import NamedTuple

from converter.errors import UsageError


class Rank(NamedTuple):
    number: int = 0
    ranks: int = 1


def running_rank() -> Rank | None:
    """None unless a process group of PyTorch's is running."""
    distributed = sys.modules.get("torch.distributed")
    if distributed is None or not (distributed.is_available() and distributed.is_initialized()):
        return None
    return Rank(distributed.get_rank(), distributed.get_world_size())


class Sharing:
    """A loader's part in each epoch, by its argument `distributed`."""

    def __init__(self, distributed: bool | None) -> None:
        if distributed and running_rank() is None:
            raise UsageError(
                "distributed=True needs torch.distributed.init_process_group to be called first. Leave it "
                "out, and the ranks share each epoch once a process group is running."
            )
        self._is_wanted, self._last = distributed is None or bool(distributed), Rank()

    def rank(self) -> Rank:
        """Asked anew each time, since Lightning starts its process group after the loaders are made."""
        if self._is_wanted:
            self._last = running_rank() or self._last
        return self._last

    def check_seed(self, seed: int, order: str, epoch: int) -> None:
        """At the start of a shuffled pass. `order` tells the loader from others.

        The first rank leaves its seed in the group's store. A collective call would hang a lone rank.
        """
        rank = self.rank()
        if rank.ranks == 1 or running_rank() is None:
            return
        store = sys.modules["torch.distributed"].distributed_c10d._get_default_store()
        name = f"converter/{order}/{epoch}"
        try:
            passes = store.add(f"{name}/passes of {rank.number}", 1)
            first = store.compare_set(f"{name}/seed {passes}", "", f"{rank.number} {seed}")
        except RuntimeError:  # MPI has no store, and rank 0 takes its own along when it ends.
            return
        other, its_seed = map(int, first.split())
        if its_seed != seed:
            raise UsageError(
                f"Rank {rank.number} shuffles with seed={seed} and rank {other} with seed={its_seed}, so "
                "some samples would be repeated and others lost. Give all ranks the same seed: each still "
                "gets its own samples. Give distributed=False to a loader that one rank uses alone."
            )
