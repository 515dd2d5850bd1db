"""The tables of the sections in scaling.py and buckets.py."""

from benchmarks.conversions import Results
from converter.jobs.report import in_time, in_units

_BILLION = 10**9
_SHARDS_OF_A_BILLION = 17_500
"""Of 1 GB each, for web images at `--max-side 256`."""


def _table(*rows: str) -> str:
    lines = [rows[0], " | ".join("---" for _ in rows[0].split(" | ")), *rows[1:]]
    return "\n".join(f"| {line} |" for line in lines)


def bucket_reading(runs: Results) -> str:
    peer, ours = (runs["files"] / runs[name]["seconds"] for name in ("peer", "ours"))
    return _table(
        f"{runs['files']:,} files | Files/s | Ratio",
        f"s3fs, one request at a time | {peer:,.0f} | 1.0x",
        f"converter | {ours:,.0f} | {ours / peer:.1f}x",
    )


def bucket_job(run: Results) -> str:
    written = run["assembly_bytes"]
    return _table(
        "Output | `TMPDIR` | Working | Assembling | Sent by the assembly",
        f"{in_units(run['bytes'])} | {in_units(run['room'])} | {in_time(run['work']['seconds'])} | "
        f"{in_time(run['assemble']['seconds'])} | {in_units(written)} ({written / run['bytes']:.3%})",
    )


def columns(runs: Results) -> str:
    few, many = runs["counts"]
    rows = []
    for suffix in (".beton", ".parquet"):
        short, long = (runs[f"{count} {suffix}"]["seconds"] for count in (few, many))
        rows.append(f"`{suffix}` | {in_time(short)} | {in_time(long)} | {long / short:.1f}")
    return _table(f"{runs['rows']:,} rows to | {few:,} columns | {many:,} columns | Ratio", *rows)


def shards(runs: Results) -> str:
    _, few, many = runs["counts"]
    rows = []
    for place in ("tmpfs", "disk"):
        one, short, long = (runs[f"{count} {place}"]["seconds"] for count in runs["counts"])
        each = (long - one) / (many - 1) * 1000
        rows.append(f"A {place} | {in_time(one)} | {in_time(short)} | {in_time(long)} | {each:.1f} ms")
    return _table(
        f"{runs['samples']:,} samples to | 1 shard | {few:,} shards | {many:,} shards | Each shard adds",
        *rows,
    )


def billion(cores: Results, scale: Results) -> str:
    tiny = max(scale["rows"], key=lambda row: row["samples"])
    seconds = sum(cores["cpu with 2"]) / cores["images"] * _BILLION
    size = cores["2"]["bytes"] / cores["images"] * _BILLION
    return _table(
        "Converting a billion | Predicted",
        f"{tiny['source']} | {in_time(tiny['seconds'] / tiny['samples'] * _BILLION)} on this machine",
        f"Web images at `--max-side 256` | {seconds / 3600:,.0f} core-hours, "
        f"or {in_time(seconds / 1000)} on 1,000 cores, for {in_units(size)}",
    )


def serial_stages(runs: Results) -> str:
    stages = [
        ("Planning loose files, by their names alone", "listing", "files", _BILLION),
        ("Planning a shuffle of Parquet into shards by size", "planning", "samples", _BILLION),
        ("Assembling on a disk", "on a disk", "shards", _SHARDS_OF_A_BILLION),
        ("Assembling in a bucket, as CPU time", "in a bucket", "shards", _SHARDS_OF_A_BILLION),
    ]
    rows = []
    for words, name, unit, wanted in stages:
        (few, short), (many, long) = runs[name]
        predicted = long + max(0, long - short) / (many - few) * (wanted - many)
        measured = f"{in_time(short)} for {few:,} {unit}, {in_time(long)} for {many:,}"
        rows.append(f"{words} | {measured} | {in_time(predicted)}")
    return _table("Serial stage | Measured | Predicted for a billion samples", *rows)
