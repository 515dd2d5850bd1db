"""Turning the bytes of people's text files into text, and their YAML into values."""

import codecs
import json
import os
import re
import stat
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from converter.errors import DataError, printable
from converter.schema.limits import MAX_BLANK_BYTES, MAX_NESTING, MAX_YAML_REPEATS

_LIKELY = ("cp1252", "cp1250", "cp1251", "gbk", "shift_jis", "big5", "cp949", "mac_roman")
_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)
_BLANK = re.compile(rb"\s*")
_TOO_DEEP = f"it is nested more than {MAX_NESTING} deep"


class EncodingError(DataError):
    """--encoding is missing or wrong. That holds for the whole dataset, so it is never made a SampleError."""


def decode_text(data: bytes, location: str, encoding: str | None, likely: Sequence[str] = _LIKELY) -> str:
    """Unicode if `data` is that, and otherwise `encoding`. An error offers the `likely` encodings."""
    _refuse_blank_stretch(data, location)
    # Python's own rule tells the forms of Unicode apart, with or without a byte order mark.
    names: list[str] = [json.detect_encoding(data)]
    is_marked = data.startswith(_MARKS)
    if encoding and not is_marked:
        # Text in these may be valid UTF-8 as well.
        names = [encoding, *names] if encoding.startswith(("utf", "iso2022")) else [*names, encoding]
    failures = {}
    for name in names:
        try:
            # Old DOS programs end a file with Ctrl-Z, and some exporters write the mark twice.
            text = data.decode(name).lstrip("\ufeff").rstrip("\x1a\0")
        except UnicodeDecodeError as error:
            failures[name] = error
            continue
        if "\0" in text[:4096]:
            raise DataError(
                f"{printable(location)} is not text in {name}: it holds zero bytes. "
                "Save it as UTF-8, or name its encoding with --encoding."
            )
        return text
    name = encoding if encoding in failures else names[0]
    data, at = failures[name].object, failures[name].start
    line = len(re.findall(r"\r\n?|\n", data[:at].decode(name, "replace"))) + 1
    place = f"{printable(location)}, line {line:,},"
    if is_marked:
        raise DataError(f"{place} is damaged {name.removesuffix('-sig').upper()}. Fix that line.")
    cause = f"is neither Unicode nor {encoding}" if encoding else "is not Unicode"
    raise EncodingError(f"{place} {cause}. {_remedy(data, at, likely)}")


def _refuse_blank_stretch(data: bytes, location: str) -> None:
    """Splitting such a file into lines takes many times its size. Whole blocks are quick to look at."""
    for start in range(0, len(data) - MAX_BLANK_BYTES, MAX_BLANK_BYTES):
        if _BLANK.fullmatch(data, start, start + MAX_BLANK_BYTES):
            raise DataError(
                f"{printable(location)} has blank lines from byte {start:,} on, past the limit of "
                f"{MAX_BLANK_BYTES:,} bytes of them in a row. Delete them."
            )


def _remedy(data: bytes, at: int, likely: Sequence[str]) -> str:
    """Shows the text at the first bad byte in each encoding that fits, for the user to pick one."""
    start = max(data.rfind(end, 0, at) for end in (b"\n", b"\r", b"\x01")) + 1
    line = re.split(rb"[\n\r\x01]", data[start : at + 200])[0]
    readings = []
    for name in likely:
        with suppress(UnicodeDecodeError):
            text = codecs.getincrementaldecoder(name)().decode(line, final=len(line) < at + 200 - start)
            first = max(0, len(line[: at - start].decode(name, "ignore")) - 12)
            readings.append(f"--encoding {name} reads '{printable(text[first : first + 28])}'")
    remedy = f"Save it as UTF-8, or name its encoding: {'; '.join(readings) or '--encoding NAME'}."
    others = (data[:start] + data[start + len(line) :]).splitlines()
    unusual = [each for each in others if not each.isascii()][:1000]
    if 2 * sum("\ufffd" not in each.decode(errors="replace") for each in unusual) > len(unusual):
        return f"Fix this line if the others are UTF-8, as they seem: --encoding would garble them. {remedy}"
    return remedy


def load_yaml(text: str, location: str) -> Any:
    """Every scalar stays text, so that classes called `no` and `007` keep their names."""
    import yaml

    loader = yaml.CBaseLoader if yaml.__with_libyaml__ else yaml.BaseLoader
    try:
        # Loading recurses in C, where deep nesting would overflow the stack.
        depth = 0
        for event in yaml.parse(text, loader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_NESTING:
                raise ValueError(_TOO_DEEP)
        content = yaml.load(text, loader)
        if _unfolded_size(content) > 2 * len(text) + MAX_YAML_REPEATS:
            raise DataError(
                f"The aliases in {printable(location)} repeat more than the limit of "
                f"{MAX_YAML_REPEATS:,} characters. Write it without them."
            )
        return content
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        cause = " ".join(str(error).split())[:200]
        raise DataError(printable(f"{location} is not valid YAML ({cause}). Fix the file.")) from None


def _unfolded_size(content: Any) -> int:
    """An alias shares its anchor's value, so loading is cheap, but a walk pays for each copy."""
    measured: dict[int, tuple[int, int]] = {}

    def measure(value: Any) -> tuple[int, int]:
        if not isinstance(value, (list, dict)):
            return 1 + len(value or ""), 0
        if id(value) not in measured:
            inner = [
                measure(each) for each in ([*value, *value.values()] if isinstance(value, dict) else value)
            ]
            measured[id(value)] = (
                1 + sum(size for size, _ in inner),
                1 + max((n for _, n in inner), default=0),
            )
        return measured[id(value)]

    size, depth = measure(content)
    if depth > MAX_NESTING:
        raise ValueError(_TOO_DEEP)
    return size


def refuse_pipe(location: str) -> None:
    """Lists and tables are read again for each split, by a job's workers, and on resuming."""
    try:
        mode = os.stat(location).st_mode
    except (OSError, ValueError):
        return
    if stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) or (stat.S_ISCHR(mode) and location != os.devnull):
        kind = "device" if stat.S_ISCHR(mode) else "pipe"
        raise DataError(
            f"{printable(location)} is a {kind}, which can be read only once. "
            "Save its content to a file, and give that file's path."
        )
