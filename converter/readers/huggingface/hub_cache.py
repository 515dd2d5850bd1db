"""What the cache of `datasets` holds of exactly one revision of a dataset.

When it cannot reach the Hub, `datasets` 5.2 itself takes whichever revision it prepared last.
"""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from converter.errors import DataError
from converter.readers.huggingface.card import DatasetCard, read_card

_COMMIT = re.compile("[0-9a-f]{40}")
_NOTE = "converter.json"
"""Lies beside splits that were prepared for us, which may be only some of the config's."""


class Summary(NamedTuple):
    splits: list[str]
    """All of the config's, cached or not."""
    builder_name: str
    """The kind of its files, such as `parquet` or `imagefolder`."""

    def save(self, folder: str | Path) -> None:
        path = Path(folder, _NOTE)
        # A shared cache may be read-only.
        with suppress(OSError):
            if not _json(path):
                path.write_text(json.dumps(self._asdict()))


@dataclass(frozen=True)
class Cached:
    """One config at one commit."""

    name: str
    commit: str
    config: str

    def card(self) -> DatasetCard:
        return _card(self.name, self.commit)

    def summary(self) -> Summary | None:
        """None if nothing of the config is cached."""
        folders = self._folders()
        paths = [*(each / _NOTE for each in folders), self.first_rows_folder() / _NOTE]
        for content in map(_json, [*paths, *(each / "dataset_info.json" for each in folders)]):
            if content.get("splits"):
                return Summary(list(content["splits"]), str(content.get("builder_name")))
        return None

    def whole_split(self, split: str) -> list[Path]:
        """Its Arrow files, if they are there."""
        pattern = re.compile(rf".*-{re.escape(split)}(-\d+-of-(?P<count>\d+))?\.arrow")
        for folder in self._folders():
            found = {path: match for path in folder.iterdir() if (match := pattern.fullmatch(path.name))}
            if found and all(int(match["count"] or 1) == len(found) for match in found.values()):
                return sorted(found)
        return []

    def first_rows_folder(self) -> Path:
        prepared = _prepared(self.name)
        return prepared.parent / "converter" / prepared.name / self.config / self.commit

    def _folders(self) -> list[Path]:
        """A config with a suffix was loaded with settings, and holds whole splits only if they were ours."""
        return [
            folder
            for folder in sorted(_prepared(self.name).glob(f"*/*/{self.commit}"))
            if _json(folder / "dataset_info.json").get("config_name") == self.config
            and (folder.parts[-3] == self.config or _json(folder / _NOTE))
        ]


def find_cached(name: str, revision: str | None, config: str | None) -> Cached | None:
    """None if it is not known what commit the revision means."""
    commit = _commit(name, revision)
    if commit is None:
        return None
    card = _card(name, commit)
    only = next(iter(card.configs)) if len(card.configs) == 1 else None
    return Cached(name, commit, config or card.default or only or "default")


def _commit(name: str, revision: str | None) -> str | None:
    """Where the revision pointed when the Hub was last asked."""
    if revision and _COMMIT.fullmatch(revision):
        return revision
    if revision is None and not _downloads(name).exists():
        # The downloads were cleared, or only the prepared files were copied here.
        commits = {path.name for path in _prepared(name).glob("*/*/*") if _COMMIT.fullmatch(path.name)}
        return commits.pop() if len(commits) == 1 else None
    try:
        commit = (_downloads(name) / "refs" / (revision or "main")).read_text().strip()
    except (OSError, ValueError):
        return None
    return commit if _COMMIT.fullmatch(commit) else None


def _card(name: str, commit: str) -> DatasetCard:
    path = _downloads(name) / "snapshots" / commit / "README.md"
    try:
        return read_card(str(path))
    except DataError:
        # There may be none, and `datasets` has been the judge of any that there is.
        return DatasetCard()


def _downloads(name: str) -> Path:
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE, "--".join(["datasets", *name.split("/")]))


def _prepared(name: str) -> Path:
    import datasets
    from datasets.naming import camelcase_to_snakecase

    *owner, own_name = name.split("/")
    folder = "___".join([*owner, camelcase_to_snakecase(own_name)])
    return Path(datasets.config.HF_DATASETS_CACHE, folder).expanduser()


def _json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
    return content if isinstance(content, dict) else {}
