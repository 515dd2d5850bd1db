"""What `torch.loader` and `ffcv.loader` have in common: the order, the ranks, the state and the passes."""

from __future__ import annotations

import atexit
import sys
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import AbstractContextManager, closing, suppress
from typing import Any, NamedTuple

import numpy as np

from converter.dataset.samples import Samples
from converter.errors import UsageError, counted, printable
from converter.loaders._arguments import Arguments, Size, checked_choice, checked_whole
from converter.loaders._batches import BatchMaker
from converter.loaders._buckets import Buckets, checked_buckets
from converter.loaders._identity import identity_of
from converter.loaders._order import Deal, Order
from converter.loaders._prefetch import prefetched
from converter.loaders._progress import Progress
from converter.loaders._random import Draws
from converter.loaders._ranks import Rank, Sharing
from converter.loaders._views import optional_size
from converter.process.images import geometry
from converter.schema.batches import Indices
from converter.schema.fields import Field

_ORDERS = ("sequential", "random", "quasi_random")
_passes: weakref.WeakSet[Generator[Any, None, None]] = weakref.WeakSet()


class BatchRequest(NamedTuple):
    """One batch that is to be made."""

    indices: Indices
    epoch: int
    repeats: Indices | None
    size: geometry.Size | None
    is_empty: bool
    """Then `indices` has one sample, which shows the items' types and shapes."""

    @property
    def draws(self) -> Draws:
        return Draws.of(self.indices, self.epoch, self.repeats)


class Loading(NamedTuple):
    """How the batches of one pass are prepared."""

    start: Callable[[int], Callable[[], list[Any]]]
    """Starts the batch of this number, and gives the function that waits for its items."""
    at_once: int = 0
    """How many more batches than `batches_ahead` must be under way."""
    interrupt: Callable[[], None] = lambda: None
    """Ends that waiting."""


class _Sampler(NamedTuple):
    """Lightning tells the epoch to a loader's sampler alone."""

    set_epoch: Callable[[int], None]


class BatchLoader(ABC):
    _name: str
    batch_sampler = None

    def __init__(self, maker: BatchMaker, data: Samples, arguments: Arguments, prefers_groups: bool) -> None:
        """`prefers_groups` makes `shuffle=True` quasi-random."""
        self._maker, self._samples, self._arguments = maker, len(data), arguments
        self._identity = identity_of(data)
        self.schema, self.classes = maker.schema, maker.schema.classes
        self.fields = [field.name for field in maker.fields]
        self.batch_size = checked_whole("batch_size", arguments.batch_size, 1)
        self.batches_ahead = checked_whole("batches_ahead", arguments.batches_ahead, 1)
        self.drop_last, self.seed = bool(arguments.drop_last), int(arguments.seed)
        self._order_name = _checked_order(arguments, prefers_groups)
        self._buckets = None if arguments.buckets is None else checked_buckets(arguments.buckets)
        self._sharing = Sharing(arguments.distributed)
        self.next_epoch = 0
        self._loaded: Progress | None = None
        self._passing: list[Progress] = []
        """Holds the progress of the latest pass, until that has ended."""
        self.indices = arguments.indices

    @abstractmethod
    def _groups(self, indices: Indices) -> Indices | None:
        """The shard or page of each sample, if the order is to need few at a time."""

    @abstractmethod
    def _window(self, ranks: int) -> int:
        """How many of those a rank draws from at a time."""

    @abstractmethod
    def _image_sizes(self, image: Field, indices: Indices) -> Indices: ...

    @abstractmethod
    def _loading(self, requests: list[BatchRequest]) -> AbstractContextManager[Loading]: ...

    @property
    def indices(self) -> Any:
        """The samples to load. New ones hold from the next epoch on."""
        return self._order.indices

    @indices.setter
    def indices(self, given: Any) -> None:
        indices, buckets = _checked_indices(given, self._samples), None
        if self._buckets and (image := self._maker.image):
            buckets = Buckets(self._buckets, self._image_sizes(image, indices))
        order = Order(
            indices, self._order_name != "sequential", self._groups(indices), buckets, self._identity
        )
        self._check_fill(order)
        self._order = order

    @property
    def size(self) -> Size:
        """The size of the images. A new one holds from the next epoch on."""
        return None if self._buckets else self._maker.size

    @size.setter
    def size(self, size: Size) -> None:
        self._maker.size = size

    @property
    def sampler(self) -> _Sampler:
        return _Sampler(self._set_trainers_epoch)

    def _set_trainers_epoch(self, epoch: int) -> None:
        self.set_epoch(epoch)
        # Hand-written loops call this too, and they run to the end of a pass.
        if "lightning" in sys._getframe(1).f_globals.get("__name__", ""):
            self._check_steps_left()

    def _check_steps_left(self) -> None:
        """Lightning counts on from its checkpoint's step, and ends the epoch at the loader's length."""
        progress, deal = self._next_progress(), self._deal()
        if not progress.runs or progress.is_finished:
            return
        steps, first = progress.remaining(self._order, deal)
        needed, left = len(steps) - first, max(len(self) - progress.batches, 0)
        if needed > left:
            old = progress.runs[-1][0]
            raise UsageError(
                f"The rest of epoch {progress.epoch} takes {counted(needed, 'step')}, and Lightning would "
                f"end it after {left:,}, so samples would be lost. Finish this epoch with batch_size="
                f"{old.batch_size} on {counted(old.ranks, 'rank')}, or resume from a checkpoint that was "
                "saved at the end of an epoch."
            )

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass this epoch. Otherwise each takes the next number."""
        self.next_epoch, self._passing = checked_whole("epoch", epoch, 0), []

    def state_dict(self) -> dict[str, Any]:
        """Where the loop is, by the batches that it has received. It is the same on every rank."""
        return (self._passing[0] if self._passing else self._next_progress()).to_state()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The next pass gives the rest of that epoch, with any ranks, workers and batch size."""
        progress = Progress.from_state(state)
        progress.check(self._order, self.seed)
        self.set_epoch(progress.epoch)
        self._loaded = progress

    def __len__(self) -> int:
        return self._order.length(self._deal())

    def __repr__(self) -> str:
        if self._buckets:
            sizes = counted(len(self._buckets), "bucket")
        else:
            sizes = self._maker.views.described(optional_size(self.size))
        samples, fields = counted(len(self.indices), "sample"), ", ".join(map(str, self._maker.fields))
        return printable(f"<{self._name} {samples} in batches of {self.batch_size}, {sizes} ({fields})>")

    def __iter__(self) -> Iterator[Any]:
        batches = self._pass()
        _passes.add(batches)
        return batches

    def _pass(self) -> Generator[Any, None, None]:
        """It begins with its first batch: Lightning makes iterators before it sets the epoch or state."""
        progress, deal = self._next_progress(), self._deal()
        requests = self._requests(progress, deal)
        if self._order.is_shuffled:
            self._sharing.check_seed(self.seed, self._order.makings["indices"], progress.epoch)
        self.next_epoch, self._loaded = progress.epoch + 1, None
        self._passing = passing = [progress]
        if requests:
            with self._loading(requests) as loading:

                def begin(number: int) -> Callable[[], Any]:
                    wait, request = loading.start(number), requests[number]
                    return lambda: self._maker.batch(wait(), request.draws, request.is_empty)

                jobs = map(begin, range(len(requests)))
                ahead = self.batches_ahead + loading.at_once
                with closing(prefetched(jobs, ahead, self._maker.device, loading.interrupt)) as batches:
                    for number, batch in enumerate(batches, 1):
                        passing[0] = passing[0].after_step(deal, is_last=number == len(requests))
                        yield batch
        passing.clear()

    def _next_progress(self) -> Progress:
        if self._loaded and self._loaded.runs and self._loaded.epoch == self.next_epoch:
            return self._loaded
        return Progress(int(self.next_epoch), self.seed, len(self.indices), self._order.makings)

    def _requests(self, progress: Progress, deal: Deal) -> list[BatchRequest]:
        order, rank, size = self._order, self._rank().number, optional_size(self.size)
        progress.check(order, self.seed)
        self._check_fill(order)
        steps, first = progress.remaining(order, deal)
        requests = []
        for step in range(first, len(steps)):
            own = steps.batch(step, rank)
            places = own if len(own) else steps.batch(step, 0)[:1]
            repeats = None if order.repeats is None else order.repeats[places]
            canvas = self._buckets[steps.buckets[step]] if self._buckets else size
            requests.append(
                BatchRequest(order.indices[places], progress.epoch, repeats, canvas, not len(own))
            )
        return requests

    def _rank(self) -> Rank:
        return self._sharing.rank()

    def _deal(self) -> Deal:
        ranks = self._rank().ranks
        return Deal(ranks, int(self.batch_size), bool(self.drop_last), self._window(ranks))

    def _check_fill(self, order: Order) -> None:
        deal = self._deal()
        if deal.drop_last and len(order.indices) and not order.length(deal):
            ranks = f" on each of {deal.ranks} ranks" * (deal.ranks > 1)
            raise UsageError(
                f"drop_last=True would drop all {counted(len(order.indices), 'sample')}: they do not fill a "
                f"batch of {deal.batch_size}{ranks}{' in any bucket' * bool(order.buckets)}. Give a smaller "
                "batch_size, or leave out drop_last."
            )


@atexit.register
def _end_passes() -> None:
    """Later, Python has taken apart the modules that this needs."""
    for batches in list(_passes):
        with suppress(ValueError):  # A daemon thread is waiting in it.
            batches.close()


def _checked_order(arguments: Arguments, prefers_groups: bool) -> str:
    order, shuffle = arguments.order, arguments.shuffle
    if shuffle not in (True, False, None):
        raise UsageError(f"shuffle cannot be {shuffle!r}: give True, and the seed as seed=.")
    if order is None:
        return ("quasi_random" if prefers_groups else "random") if shuffle else "sequential"
    # FFCV's OrderOption has these names.
    name = checked_choice("order", order.name.lower() if hasattr(order, "name") else order, _ORDERS)
    if shuffle and name == "sequential":
        raise UsageError('shuffle=True and order="sequential" contradict each other. Give one of them.')
    return name


def _checked_indices(indices: Any, samples: int) -> Indices:
    if indices is None:
        return np.arange(samples, dtype=np.int64)
    chosen = np.asarray(indices)
    if chosen.ndim != 1 or (chosen.size and chosen.dtype.kind not in "iu"):
        raise UsageError(
            "indices must be a list of whole numbers. For a boolean mask, give np.flatnonzero(mask)."
        )
    outside = chosen[(chosen < 0) | (chosen >= samples)]
    if outside.size:
        raise UsageError(f"indices holds {outside[0]}, and the samples are numbered 0 to {samples - 1}.")
    return chosen.astype(np.int64)
