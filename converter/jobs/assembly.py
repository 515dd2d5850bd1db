"""From chunks in a store to the finished files."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path

from converter.errors import DataError, printable
from converter.jobs.plan import Plan
from converter.jobs.receipts import Receipt
from converter.jobs.store import Store


def copy_chunks(chunks: Iterable[tuple[Receipt, Sequence[bytes | memoryview]]], store: Store) -> None:
    """Add chunks that were made elsewhere."""
    for receipt, payloads in chunks:
        offsets = store.layout.place(receipt.sizes)
        store.write(offsets, payloads)
        store.commit(receipt, offsets)


def finish(plan: Plan, store: Store) -> list[Path | None]:
    """Complete the output in a closed, full store. Returns the file for each of `targets_of`."""
    tally = store.tally
    if tally.first_reject and not tally.samples:
        key, reason = map(printable, tally.first_reject)
        raise DataError(
            f"All {tally.skipped:,} samples are bad, so nothing is left. The first, '{key}': {reason}."
        )
    if not tally.samples:
        raise DataError("The source has no samples. Check that the iterable has not been used up.")
    files = plan.writer.finish(
        store.data, store.layout, store.placed, plan.manifest(tally.samples), plan.dest
    )
    return [*files, _list_rejects(store) if tally.skipped else None]


def _list_rejects(store: Store) -> Path:
    path = store.data.with_name("rejects.jsonl")
    with path.open("w", encoding="ascii") as file:
        for receipt in store.receipts():
            file.writelines(
                json.dumps({"key": key, "reason": reason}) + "\n" for key, reason in receipt.rejects
            )
    return path
