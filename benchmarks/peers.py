"""What we are measured against: FFCV's writer, litdata, im2rec, and the floors of the disk and the codec."""

import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import simplejpeg

from benchmarks.inputs import jpegs_in
from benchmarks.timing import Bench, Run, self_timed, timed

_GLUON_PYTHON = Path(__file__).resolve().parent.parent / ".venv-gluon/bin/python"
# mxnet imports on NumPy 1.26 only once np.bool is back.
_IM2REC = (
    "import numpy, runpy, warnings; warnings.simplefilter('ignore'); numpy.bool = bool; import mxnet; "
    "runpy.run_path(mxnet.__path__[0] + '/tools/im2rec.py', run_name='__main__')"
)


def ffcv_writer(bench: Bench, source: Path, *options: str, dest: Path | None = None) -> Run:
    return self_timed(bench.script("ffcv_writer", source, dest or bench.out / "peer.beton", *options))


def litdata_writer(bench: Bench, folder: Path) -> Run:
    return self_timed(bench.script("litdata_writer", folder, bench.out / "litdata"))


def im2rec(bench: Bench, folder: Path, dest: Path, *options: str) -> Run:
    """The list that it needs is made beforehand, and not timed."""
    paths = jpegs_in(folder)
    labels = {name: label for label, name in enumerate(sorted({path.parent.name for path in paths}))}
    lines = "".join(f"{n}\t{labels[p.parent.name]}\t{p.relative_to(folder)}\n" for n, p in enumerate(paths))
    command = [_GLUON_PYTHON, "-c", _IM2REC, dest.with_suffix(""), folder, "--num-thread", str(bench.workers)]

    def run() -> float:
        dest.with_suffix(".lst").write_text(lines)
        return timed([*command, *options])()

    return run


def cat(source: Path, dest: Path) -> Run:
    """`cat` of the same files, followed by `sync`."""
    script = 'find "$1" -type f -exec cat {} + > "$2" && sync "$2"'
    return timed(["sh", "-c", script, "sh", source, dest])


def entropy_decoding(bench: Bench, folder: Path, longer_than: int = 0, shorter_than: int = 0) -> Run:
    """Reading each JPEG, and decoding those that must shrink in grey at an eighth: mostly Huffman work."""
    paths = jpegs_in(folder)

    def run() -> float:
        started = time.perf_counter()
        with ProcessPoolExecutor(bench.workers) as pool:
            limits = [(longer_than, shorter_than)] * len(paths)
            list(pool.map(_decode_coarsely, paths, limits, chunksize=max(1, len(paths) // 100)))
        return time.perf_counter() - started

    return run


def _decode_coarsely(path: Path, limits: tuple[int, int]) -> None:
    data = path.read_bytes()
    sides = simplejpeg.decode_jpeg_header(data)[:2]
    if max(sides) > limits[0] and min(sides) > limits[1]:
        simplejpeg.decode_jpeg(data, "gray", fastdct=True, min_height=1, min_width=1)
