"""`converter.read_job_file`: a conversion written down in TOML."""

from __future__ import annotations

import os
import sys
from typing import Any

from converter import storage
from converter.errors import UsageError, printable
from converter.options import ALIASES, NOT_PATHS, OPTIONS, Options
from converter.options.values import LIST_SUFFIXES
from converter.storage.text import EncodingError, decode_text

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_MOST_BYTES = 16 << 20
_PATHS = ("dest", *(name for name, option in OPTIONS.items() if option.is_path))
_OTHER_NAMES = {"sources": "source", **ALIASES}


def read_job_file(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The keywords in a TOML file, for `convert(**keywords)` or `plan(**keywords)`.

    It has `source`, `dest` and any options. Its relative paths count from its own folder.
    """
    location = os.fsdecode(path)
    try:
        text = decode_text(storage.read_file(location, _MOST_BYTES), location, None)
        content = tomllib.loads(text.replace("\r\n", "\n").replace("\r", "\n"))
        return _keywords(content, storage.absolute(location).rpartition("/")[0] or "/")
    except EncodingError:
        raise UsageError(
            f"{printable(location)} is not Unicode, as TOML must be. Save it as UTF-8."
        ) from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(
            f'{printable(location)} is not valid TOML: {error}. Write lines such as dest = "train.beton", '
            "with plain quotes, and / in paths."
        ) from None
    except UsageError as error:
        raise UsageError(f"{printable(location)}: {error}") from None


def _keywords(content: dict[str, Any], folder: str) -> dict[str, Any]:
    keywords: dict[str, Any] = {}
    for key, value in content.items():
        name = key.lower().replace("-", "_")
        name = _OTHER_NAMES.get(name, name)
        if name in keywords:
            raise UsageError(f"{key!r} is given twice, in two spellings. Keep one.")
        keywords[name] = value
    Options.parse({name: value for name, value in keywords.items() if name not in ("source", "dest")})
    sources = keywords.get("source")
    sources = sources if isinstance(sources, list) else [sources]
    if not sources or not all(each and isinstance(each, str) for each in [*sources, keywords.get("dest")]):
        raise UsageError('it must begin with paths, such as source = "photos" and dest = "train.beton".')
    keywords["source"] = [_placed(source, folder) for source in sources]
    if labels := keywords.pop("labels", None):
        # A pattern, or a file that is not there, counts from SOURCE.
        pairs = ((each, _placed(each, folder)) for each in ([labels] if isinstance(labels, str) else labels))
        keywords["labels"] = [placed if storage.exists(placed) else each for each, placed in pairs]
    for name in _PATHS:
        value = keywords.get(name)
        is_module = name == "map" and ".py:" not in str(value)
        if isinstance(value, str) and (name, value) not in NOT_PATHS and not is_module:
            placed = _placed(value, folder)
            # A tokenizer that is no file is a name on the Hub.
            keywords[name] = value if name == "tokenizer" and not storage.exists(placed) else placed
    if isinstance(classes := keywords.get("keep_classes"), str):
        placed = _placed(classes, folder)
        if classes.lower().endswith(LIST_SUFFIXES) or "/" in classes:
            keywords["keep_classes"] = placed if storage.exists(placed) else classes
    return keywords


def _placed(path: str, folder: str) -> str:
    path = os.path.expanduser(path)
    return path if storage.is_url(path) or os.path.isabs(path) else storage.join(folder, path)
