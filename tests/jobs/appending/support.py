import numpy as np

import converter
from tests.support import encode, picture, write_files


def photos(folder, classes, each=3, seed=0, size=(40, 56)):
    """Class folders whose files are called 0.jpg, 1.jpg and so on, whatever the seed."""
    names = [f"{name}/{number}.jpg" for name in classes for number in range(each)]
    return write_files(
        folder, {name: encode(picture(1000 * seed + at, *size)) for at, name in enumerate(names)}
    )


def named(path, **options):
    """Each sample's key, class name and pixels."""
    data = converter.open(path, **options)
    return [
        (data.key(at), data.classes[sample["label"]], np.asarray(sample["image"]).tobytes())
        for at, sample in enumerate(data)
    ]


def append(source, dest, **options):
    return converter.convert(source, dest, append=True, quiet=True, **options)


def made(source, dest, **options):
    converter.convert(source, dest, quiet=True, **options)
    return dest
