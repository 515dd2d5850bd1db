"""Fuzz one parser with atheris: python -m fuzz beton|rec|idx|jpeg|tfrecord|lmdb FOLDER [libFuzzer options]

FOLDER keeps the corpus between runs, and any input that fails.
"""

import argparse
import resource
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["converter"]):
    import converter.dataset.detect.tfrecord
    import converter.readers.beton
    import converter.readers.recordio  # noqa: F401
    from fuzz.seeds import SEEDS
    from fuzz.targets import TARGETS

_ADDRESS_SPACE = 3 << 30


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("folder", type=Path)
    arguments, passed_on = parser.parse_known_args()
    corpus = arguments.folder / arguments.target
    corpus.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(dir=arguments.folder))
    for number, seed in enumerate(SEEDS[arguments.target](scratch)):
        (corpus / f"seed{number}").write_bytes(seed)

    # NumPy reserves memory without touching it, which a cap on resident memory alone would miss.
    resource.setrlimit(resource.RLIMIT_AS, (_ADDRESS_SPACE, _ADDRESS_SPACE))
    warnings.simplefilter("error", RuntimeWarning)
    options = ["-max_total_time=600", "-rss_limit_mb=1024", "-timeout=60", "-print_final_stats=1"]
    options += [f"-artifact_prefix={corpus}-", *passed_on]
    atheris.Setup([sys.argv[0], *options, str(corpus)], partial(TARGETS[arguments.target], folder=scratch))
    atheris.Fuzz()


main()
