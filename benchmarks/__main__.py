"""Run the benchmark, or some of its sections, and print the figures."""

import argparse
import json
import multiprocessing
import sys
from pathlib import Path

from benchmarks import report
from benchmarks.sections import SECTIONS, measure

ROOT = Path(__file__).resolve().parent.parent


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python scripts/dev.py bench", description=__doc__)
    add, shared = parser.add_argument, ROOT.parent / "shared/data"
    add("sections", nargs="*", help=f"default: all of {', '.join(SECTIONS)}")
    add("--photos", type=Path, default=shared / "photos", help="JPEGs to cut the web set from")
    add("--camera", type=Path, default=shared / "camera", help="large JPEGs for the camera set")
    add("--folder", type=Path, help="class folders of your own JPEGs, in place of the web set")
    add("--images", type=int, default=10_000, help="in the web set; all other sizes follow it")
    add("--workers", type=int, default=2)
    add("--repeats", type=int, default=3)
    add("--trial", action="store_true", help="only check that it runs: each tool once, on 160 images")
    add("--work", type=Path, default=ROOT / "out/bench", help="keeps inputs (23 GB) and results")
    add("--tmpfs", type=Path, default=Path("/dev/shm"), help="takes the outputs (10 GB)")
    add("--write-docs", action="store_true", help="put the figures into docs/benchmarks.md")
    parsed = parser.parse_args()
    if parsed.trial:
        parsed.images, parsed.repeats = 160, 1
    if unknown := set(parsed.sections) - set(SECTIONS):
        parser.error(f"there is no section {', '.join(unknown)}")
    for name in ("photos", "camera"):
        if not getattr(parsed, name).is_dir() and not parsed.folder:
            parser.error(f"{getattr(parsed, name)} is no folder. Give --{name} or --folder")
        if not getattr(parsed, name).is_dir():
            setattr(parsed, name, parsed.folder)
    return parsed


def main() -> None:
    given = arguments()
    (given.work / "results").mkdir(parents=True, exist_ok=True)
    for name in given.sections or SECTIONS:
        print(name, flush=True)
        # In a process of its own, so that no section leaves threads or memory to the next.
        process = multiprocessing.get_context("fork").Process(target=measure, args=(name, given))
        process.start()
        process.join()
        if process.exitcode:
            sys.exit(f"The section {name} failed.")
    results = {path.stem: json.loads(path.read_text()) for path in (given.work / "results").glob("*.json")}
    print("\n\n".join(report.tables(results).values()))
    if given.write_docs:
        report.write_docs(results, ROOT / "docs")


if __name__ == "__main__":
    main()
