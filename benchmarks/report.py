"""Results as Markdown tables and a chart."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks import scaling_tables
from benchmarks.conversions import Results
from converter.jobs.report import in_units

_CONVERSIONS = ("to_beton", "to_rec", "from_containers", "small_samples")


def _table(header: str, rows: Iterable[Sequence[object]]) -> str:
    names = header.split(" | ")
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in (names, ["---"] * len(names), *rows))


def _seconds(run: dict[str, Any] | None) -> str:
    return f"{run['seconds']:.{2 if run['seconds'] < 10 else 1}f} s" if run else ""


def _with_code(name: str) -> str:
    return re.sub(r"(--.*)", r"`\1`", name)


def _megabytes(size: float) -> str:
    return f"{size / 1e6:.0f} MB"


def _jobs(results: Results) -> Results:
    jobs = {}
    for section in _CONVERSIONS:
        for name, job in results.get(section, {}).items():
            job = job | {"peer_name": "im2rec" if section == "to_rec" else "FFCV"}
            jobs[name] = job
            if "litdata" in job:
                jobs[name.replace("size kept", "JPEGs kept by both")] = job | {
                    "peer": job["litdata"],
                    "peer_name": "litdata",
                }
            if "reencode" in job:
                again = {
                    "ours": job["reencode"],
                    "memory": job["reencode_memory"],
                    "floor": job["reencode_floor"],
                }
                jobs[name.replace("size kept", "--reencode")] = job | again
    return jobs


def _ratio(job: Results) -> float:
    return job["peer"]["seconds"] / job["ours"]["seconds"]


def _conversions(jobs: Results) -> str:
    rows = (
        (
            _with_code(name),
            f"{job['peer_name']} {_seconds(job['peer'])}",
            _seconds(job["ours"]),
            f"**{_ratio(job):.1f}x**",
            _seconds(job.get("floor")),
            f"{in_units(job['ours']['bytes'])} ({in_units(job['peer']['bytes'])})",
            _megabytes(job["memory"]["rss"]),
        )
        for name, job in jobs.items()
    )
    return _table("Job | Peer | converter | Ratio | Floor | Output (peer's) | Peak memory", rows)


def _beside_cat(job: str, runs: Results) -> str:
    ratio = runs["ours"]["seconds"] / runs["floor"]["seconds"]
    row = (job, _seconds(runs["floor"]), _seconds(runs["ours"]), f"{ratio:.2f}")
    return _table("Job | `cat` and `sync` | converter | Our time over theirs", [row])


def _filtering(runs: Results) -> str:
    plain = runs["Plain copy"]["seconds"]
    rows = ((_with_code(name), _seconds(run), f"{run['seconds'] / plain:.2f}") for name, run in runs.items())
    return _table("Web set to .beton | Time | Over the plain copy's", rows)


def _beside_the_first(job: str, ratio: str, runs: Results) -> str:
    first = next(iter(runs.values()))["seconds"]
    rows = (
        (
            name,
            _seconds(run),
            f"{run['seconds'] / first:.2f}",
            *(_megabytes(run["memory"][kind]) for kind in ("rss", "pss")),
        )
        for name, run in runs.items()
    )
    return _table(f"{job} | Time | {ratio} | Peak memory | Shared pages counted once", rows)


def _user_code(results: Results) -> str:
    def rows(runs: Results, names: dict[str, str], ratio: Callable[[float], str]) -> Iterable[Sequence[str]]:
        for name, words in names.items():
            run = runs[name]
            memory = (_megabytes(run["memory"][kind]) for kind in ("rss", "pss"))
            yield words, _seconds(run), ratio(run["seconds"]), in_units(run["bytes"]), *memory

    crops, copies = results["crops"], results["copies"]
    peer, plain = min(crops["FFCV"]["seconds"], crops["litdata"]["seconds"]), copies["copy"]["seconds"]
    crop_names = {
        "FFCV": "The Dataset, by FFCV's writer",
        "litdata": "The Dataset, by litdata",
        "dataset": "The Dataset, by converter",
        "parallel": "The Dataset, with `parallel=True`",
        "bare dataset": "Floor: the Dataset in a bare loop",
        "map": "The function, as `map=`",
        "bare function": "Floor: the function in a bare loop",
    }
    copy_names = {"copy": "Plain copy", "field": '`map=lambda s: {**s, "x": 1}`'}
    columns = "Output | Peak memory | Shared pages counted once"
    return "\n\n".join(
        [
            _table(
                f"Cropping and resizing | Time | Ratio to the faster peer | {columns}",
                rows(crops, crop_names, lambda seconds: f"{peer / seconds:.2f}x"),
            ),
            _table(
                f"Web set to .beton | Time | Over the plain copy's | {columns}",
                rows(copies, copy_names, lambda seconds: f"{seconds / plain:.2f}"),
            ),
        ]
    )


def _slow_storage(runs: Results) -> str:
    names = {
        "peer": "Reading one file at a time",
        "one worker": "converter, 1 worker",
        "ours": "converter, all workers",
    }
    rows = (
        (words, _seconds(runs[name]), f"{runs['peer']['seconds'] / runs[name]['seconds']:.1f}x")
        for name, words in names.items()
    )
    return _table(f"{runs['files']:,} files | Time | Ratio", rows)


def _cores(runs: Results) -> str:
    one, two = runs["1"]["seconds"], runs["2"]["seconds"]
    rows = [("1 worker, 2 workers", f"{one:.1f} s, {two:.1f} s: **{one / two:.2f}x**")]
    for count in (2, 64):
        coordinator, workers = runs[f"cpu with {count}"]
        share = coordinator / (coordinator + workers)
        words = f"CPU time of the coordinator and of {count} workers; the serial share"
        rows.append((words, f"{coordinator:.2f} s, {workers:.1f} s: {share:.1%}"))
    rows += [
        ("Predicted from the latter for 64 cores, with no overlap", f"{1 / (share + (1 - share) / 64):.0f}x"),
        ("The same if the coordinator always overlaps the workers", f"{1 / max(share, 1 / 64):.0f}x"),
    ]
    return _table("Web set, `--max-side 256` | Measured", rows)


def _resizing(jobs: Results) -> str:
    def cell(methods: Results, name: str) -> str:
        ours, ffcvs = methods["Ours"], next(each for key, each in methods.items() if key.startswith("FFCV"))
        method = methods[name]
        time = (
            f"{ours['seconds'] * 1e3:.1f} ms"
            if method is ours
            else f"{method['seconds'] / ours['seconds']:.2f}"
        )
        return f"{time}, {method['psnr'] - ffcvs['psnr']:+.1f} dB" if "psnr" in method else time

    rows = (
        (name, *(cell(methods, name) for methods in jobs.values())) for name in next(iter(jobs.values()), ())
    )
    return _table(" | ".join(["Method", *map(_with_code, jobs)]), rows)


def _growth(runs: Results) -> str:
    rows = (
        (
            row.get("source", "64x64 JPEGs from a .beton"),
            f"{row['samples']:,}",
            _seconds(row),
            f"{row['seconds'] / row['samples'] * 1e6:.1f} µs",
            _megabytes(row["rss"]),
            _megabytes(row["pss"]),
        )
        for row in runs["rows"]
    )
    return _table("Source | Samples | Time | For each sample | Peak memory | Shared pages counted once", rows)


def _epochs(files: Results) -> str:
    rows = ((_with_code(name), f"{file['rate']:,}", in_units(file["bytes"])) for name, file in files.items())
    return _table("File | Images/s | Size", rows)


def _our_loaders(loaders: Results) -> str:
    jobs = [
        ("Random crops of 224: `ffcv.loader`", "ffcv", "FFCV's stock pipeline", "stock"),
        ("The same: `torch.loader`", "torch.loader", "The same", "stock"),
        ("The same: `torch.dataset`", "torch", "The same", "stock"),
        ("Two views of 224 and six of 96: `ffcv.loader`", "views", "Eight `PipelineSpec`s", "stock views"),
        ("Centre crops of 224: `torch.dataset`", "torch centre", "A Pillow folder dataset", "pillow centre"),
    ]
    rows = ((job, *_beside(loaders[ours], peer, loaders[theirs])) for job, ours, peer, theirs in jobs)
    return _table(f"Ours | {_BESIDE}", rows)


_BESIDE = "Images/s | Peer | Images/s | Ratio (range) | Peak memory (peer's)"


def _beside(ours: Results, peer: str, theirs: Results) -> list[str]:
    """The ratios are those of each round."""
    ratios = sorted(one / other for one, other in zip(ours["rates"], theirs["rates"], strict=True))
    return [
        f"{median(ours['rates']):,.0f}",
        peer,
        f"{median(theirs['rates']):,.0f}",
        f"**{median(ratios):.2f}x** ({ratios[0]:.1f} to {ratios[-1]:.1f})",
        f"{_megabytes(ours['memory'])} ({_megabytes(theirs['memory'])})",
    ]


def _streaming(runs: Results) -> str:
    ours, theirs = runs["ours"], runs["litdata"]
    peer = f"litdata with {'obstore' if runs['has_obstore'] else 'boto3'} and Pillow"
    row = "`torch.loader`", *_beside(ours, peer, theirs), f"{ours['fetched']:.2f} ({theirs['fetched']:.2f})"
    return _table(f"Ours | {_BESIDE} | Fetched, over the dataset's size (peer's)", [row])


def _mixing(cases: Results) -> str:
    rows = ((name, *(f"{count:.0f}" for count in counts)) for name, counts in cases.items())
    return _table("Classes in a step of 256 | 1 rank | 8 ranks", rows)


def _extraction(sets: Results) -> str:
    rows = (
        (
            f"{name.title()} ({sets[name]['images']} images)",
            *(f"{sets[name][rate]:.1f}" for rate in ("whole_run", "bare_forward", "plain_loop")),
            f"{sets[name]['share_of_bare_forward']:.0%}",
            f"{sets[name]['times_plain_loop']:.2f}x",
        )
        for name in ("web", "camera")
    )
    return _table(
        "Set | Whole run, images/s | Bare forward | Plain loop | Share of bare forward | Ratio to the loop",
        rows,
    )


def _coco(runs: Results) -> str:
    ours, theirs = runs["ours"], runs["pycocotools"]
    rows = [
        ("converter", _seconds(ours), _megabytes(ours["rss"])),
        ("pycocotools", _seconds(theirs), _megabytes(theirs["rss"])),
        ("Ratio", f"{ours['seconds'] / theirs['seconds']:.2f}", f"{ours['rss'] / theirs['rss']:.2f}"),
    ]
    facts = f"{runs['images']:,} images and {runs['objects']:,} objects, in {in_units(runs['bytes'])} of JSON"
    return f"{facts}:\n\n" + _table("Tool | Time | Peak memory", rows)


def _machine(facts: Results) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in facts["versions"].items())
    return (
        f"Measured on {facts['cores']} CPUs ({facts['cpu']}) with {facts['memory'] / 2**30:.0f} GiB, "
        f"and {versions}.\nEach tool has {facts['workers']} workers, and a time is the median of "
        f"{facts['rounds']} rounds unless its section says otherwise."
    )


_TABLES = {
    "machine": _machine,
    "real_disk": partial(_beside_cat, "Web set to .beton on a real disk"),
    "assembly": partial(_beside_cat, "Assembling the web set from 4 parts"),
    "appending": partial(_beside_cat, "Appending 1% to the web set's .beton"),
    "older_containers": partial(_beside_the_first, "Web set to .beton, size kept", "Over Parquet's"),
    "download": partial(_beside_the_first, "Web set to .tar at 256 pixels", "Over ours"),
    "filtering": _filtering,
    "user_code": _user_code,
    "slow_storage": _slow_storage,
    "bucket_reading": scaling_tables.bucket_reading,
    "bucket_job": scaling_tables.bucket_job,
    "columns": scaling_tables.columns,
    "shards": scaling_tables.shards,
    "serial_stages": scaling_tables.serial_stages,
    "cores": _cores,
    "scale": _growth,
    "resizing": _resizing,
    "start_up": lambda runs: f"`converter --help` answers in {_seconds(runs['help'])}.",
    "epochs": _epochs,
    "our_loaders": _our_loaders,
    "streaming": _streaming,
    "mixing": _mixing,
    "extraction": _extraction,
    "coco": _coco,
    "audit": _growth,
    "preview": lambda runs: (
        f"`converter preview` of a {in_units(runs['bytes'])} `.beton` takes {_seconds(runs['ours'])}."
    ),
}


def tables(results: Results) -> dict[str, str]:
    made = {"conversions": _conversions(jobs)} if (jobs := _jobs(results)) else {}
    if "cores" in results and "scale" in results:
        made["billion"] = scaling_tables.billion(results["cores"], results["scale"])
    return made | {name: make(results[name]) for name, make in _TABLES.items() if name in results}


def write_docs(results: Results, docs: Path) -> None:
    """Replace what stands between `<!-- NAME -->` and `<!-- end -->`, and draw the chart."""
    page, made = docs / "benchmarks.md", tables(results)

    def renewed(old: re.Match[str]) -> str:
        return f"<!-- {old[1]} -->\n{made[old[1]]}\n<!-- end -->" if old[1] in made else old[0]

    page.write_text(re.sub(r"<!-- (\w+) -->\n.*?<!-- end -->", renewed, page.read_text(), flags=re.DOTALL))
    if jobs := _jobs(results):
        _chart(jobs, docs / "benchmarks.png")


def _chart(jobs: Results, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 0.36 * len(jobs) + 1), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(list(jobs), [_ratio(job) for job in jobs.values()], color="#3b74d9", height=0.65)
    axes.bar_label(bars, [f"{_ratio(job):.1f}x {job['peer_name']}" for job in jobs.values()], padding=4)
    axes.axvline(1, color="#333333", linewidth=1)
    axes.invert_yaxis()
    axes.margins(x=0.17, y=0.02)
    axes.set_xlabel("The peer's time over converter's (the line is 1x)")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=100)
