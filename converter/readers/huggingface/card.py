"""The configs and features in the YAML at the top of a dataset's README."""

import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from converter import storage
from converter.errors import DataError
from converter.readers.huggingface.features import Features
from converter.schema.limits import MAX_MANIFEST_BYTES
from converter.storage.text import load_yaml

_FRONT_MATTER = re.compile(r"\s*---[ \t]*\r?\n(.*?)\r?\n---", re.DOTALL)
_MEDIA = {"image": "Image", "audio": "Audio", "video": "Video", "pdf": "Pdf", "json": "Json"}


class Config(NamedTuple):
    folder: str
    patterns: dict[str, list[str]]
    """For each split. Empty if the files' names tell."""


@dataclass
class DatasetCard:
    configs: dict[str, Config] = field(default_factory=dict)
    default: str | None = None
    features: dict[str, Features] = field(default_factory=dict)
    """For each config, as far as they say more than the files' types."""


def read_card(location: str) -> DatasetCard:
    match = _FRONT_MATTER.match(
        storage.read_file(location, MAX_MANIFEST_BYTES).decode("utf-8-sig", "replace")
    )
    if not match or not re.search("configs|dataset_info", match[1]):
        return DatasetCard()
    content = load_yaml(match[1], f"The top of {location}")
    try:
        return _card(content)
    except (AttributeError, KeyError, TypeError, ValueError, RecursionError) as error:
        cause = " ".join(str(error).split())[:200]
        raise DataError(
            f"The YAML at the top of {location} cannot be read ({cause}). Fix it, or give the data folder."
        ) from error


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError(f"a {type(value).__name__} stands where a name belongs")
    return value


def _card(content: dict[str, Any]) -> DatasetCard:
    card = DatasetCard()
    # Cards of 2022 list only the configs' names.
    for config in (each for each in _listed(content.get("configs")) if isinstance(each, dict)):
        name = _text(config.get("config_name", "default"))
        card.configs[name] = Config(_text(config.get("data_dir", "")), _patterns(config.get("data_files")))
        if config.get("default") in ("true", "True", "yes"):
            card.default = name
    for info in _listed(content.get("dataset_info")):
        features = {_text(each["name"]): _feature(each) for each in _listed(info.get("features"))}
        card.features[_text(info.get("config_name", "default"))] = {k: v for k, v in features.items() if v}
    if len(card.features) == 1 and len(card.configs) <= 1:
        card.features = dict.fromkeys(["default", *card.configs, *card.features], *card.features.values())
    return card


def _patterns(data_files: Any) -> dict[str, list[str]]:
    if isinstance(data_files, dict) and "path" not in data_files:
        data_files = [{"split": split, "path": path} for split, path in data_files.items()]
    patterns: dict[str, list[str]] = {}
    for each in _listed(data_files):
        split, paths = (
            (each.get("split", "train"), each["path"]) if isinstance(each, dict) else ("train", each)
        )
        patterns.setdefault(_text(split), []).extend(map(_text, _listed(paths)))
    return patterns


def _feature(described: Any) -> Any:
    if isinstance(described, str):
        return {"_type": _MEDIA[described]} if described in _MEDIA else None
    if not isinstance(described, dict) or not described:
        return None
    if "dtype" in described:
        return _feature(described["dtype"])
    if "class_label" in described:
        names = described["class_label"].get("names")
        if isinstance(names, dict):
            numbered = {int(number): name for number, name in names.items()}
            names = [numbered[number] for number in range(len(numbered))]
        return {"_type": "ClassLabel", "names": list(map(_text, _listed(names)))}
    kind = next((key for key in described if key != "name"), "")
    if kind in ("sequence", "list", "large_list"):
        inner = _feature(described[kind])
        return inner and {"_type": "List", "feature": inner}
    if re.fullmatch("array[2-5]_?d", kind):
        shape = [None if side in ("null", "~", "") else int(side) for side in described[kind]["shape"]]
        return {"_type": f"Array{len(shape)}D", "shape": shape}
    return _feature(kind)
