"""Small datasets whose images can be told apart, and a plain view of what a reader makes of them."""

import io
import re
import shlex
import tarfile
from functools import cache

import numpy as np

import converter
from converter.dataset.opening import open_source
from converter.options import Options
from tests.support import encode, picture, write_files


@cache
def jpeg(seed):
    return encode(picture(seed, 16, 24))


def images(*paths):
    return {path: jpeg(seed) for seed, path in enumerate(paths)}


def folder(root, *paths, **more):
    return write_files(root, images(*paths) | more)


def opened(location, **options):
    return open_source(str(location), Options.parse(options))


def contents(source):
    """Each field's cells, and the keys."""
    batch = source.read(np.arange(source.length), source.schema.names)
    return {name: list(column) for name, column in batch.columns.items()} | {"key": batch.keys}


def read(location, **options):
    return contents(opened(location, **options))


def warning(source, phrase):
    [found] = [each for each in source.warnings if phrase in each]
    return found


def tar_of(files, format=tarfile.PAX_FORMAT):
    """A tar by the standard library. A pair in place of content is a link's type and target."""
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w", format=format) as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, tuple):
                (member.type, member.linkname), content = content, b""
            content = content.encode() if isinstance(content, str) else content
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return data.getvalue()


def keywords(words):
    """The options that these words of the command line stand for."""
    found, words = {}, list(words)
    while words:
        name = words.pop(0).removeprefix("--").replace("-", "_")
        if name in ("files", "labels", "ignore"):
            found.setdefault(name, []).append(words.pop(0))
        else:
            found[name] = name == "group" or words.pop(0)
    return found


def everything(source, **options):
    """Each split's fields and samples, by their keys."""
    found = {}
    for split in converter.inspect(source, **options).splits or [None]:
        data = converter.open(source, split=split, **options)
        samples = {
            data.key(at): {name: np.asarray(cell).tolist() for name, cell in data[at].items()}
            for at in range(len(data))
        }
        found[split] = data.schema, samples
    return found


def offers(error):
    """What a stop promises, each with the options that its message gives for it."""
    found = re.findall(r"^For (.*), add:\n  (.*)$", str(error), re.MULTILINE)
    assert found
    return {promise: keywords(shlex.split(words)) for promise, words in found}
