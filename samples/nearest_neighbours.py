"""From an unlabelled .rec to one vector for each image, and on to each image's nearest neighbours.

python samples/nearest_neighbours.py [SOURCE] [--model NAME_OR_PATH] [--out FILE.npy]
"""

import argparse
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import converter
from converter.errors import printable


def nearest(features: NDArray[np.float32], row: int, count: int) -> list[tuple[int, float]]:
    """The other rows most like `row`, with their cosines. The vectors must have length 1."""
    cosines = features @ features[row]
    order = np.argsort(-cosines, kind="stable")
    return [(int(other), float(cosines[other])) for other in order[order != row][:count]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("source", nargs="?", default=Path(__file__).parent / "data" / "unlabelled.rec")
    parser.add_argument("--model", default="facebook/dinov2-small")
    parser.add_argument("--out", type=Path, default="out/neighbours.npy")
    parser.add_argument("--queries", type=int, default=5, help="how many images to look up")
    parser.add_argument("--neighbours", type=int, default=3)
    given = parser.parse_args()

    converter.extract_features(given.source, given.out, given.model, no_labels=True, l2=True, overwrite=True)

    features = np.load(given.out, mmap_mode="r")
    keys = given.out.with_suffix(".keys.txt").read_text(encoding="utf-8").splitlines()
    for row, key in enumerate(keys[: given.queries]):
        found = nearest(features, row, given.neighbours)
        print(printable(f"{key}: " + ", ".join(f"{keys[other]} ({cosine:.3f})" for other, cosine in found)))


if __name__ == "__main__":
    main()
