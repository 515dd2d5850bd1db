"""Publishing to object storage, where nothing can be renamed and an object appears all at once."""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from converter import storage
from converter.errors import OutputError
from converter.jobs.ownership import are_our_side_files, files_below, foreign_files
from converter.jobs.staging import BuiltOutput, Staging, read_json
from converter.jobs.targets import Targets, check_replaceable, last_file_of, stamp_of
from converter.schema.limits import MAX_MANIFEST_BYTES
from converter.schema.manifest import fingerprint
from converter.storage.formats.shards import SHARD_INDEX
from converter.storage.uploads import Upload, lease, next_version
from converter.storage.writing import (
    download,
    read_if_present,
    remove_object,
    remove_objects,
    size_if_present,
    upload,
    write_file,
)

_SIDE_SUFFIXES = (".idx", ".lst", ".json", ".jsonl", ".txt")


def local_folder(url: str) -> Path:
    """Where this machine keeps its work for a URL: the same place for each run, and the user's alone."""
    top = Path(tempfile.gettempdir(), f"converter-{os.getuid()}")
    top.mkdir(mode=0o700, exist_ok=True)
    if top.lstat().st_uid != os.getuid():
        raise OutputError(f"{top} belongs to another user. Set TMPDIR to a folder of your own.")
    return top / fingerprint(url)


class _Note(NamedTuple):
    """It lies beside DEST while that is replaced, so that any machine can complete the replacement."""

    plan: str
    names: list[str]
    """The files within DEST that are converter's, although no index may list them."""
    is_cleared: bool
    """Whether the old files are gone, so that each that is there is this plan's."""
    append: dict[str, Any] | None = None
    """For an append: its `plan` and `tally`, its `uploads`, the `size` of its last file, and its `sides`."""


class RemoteStaging(Staging):
    """The output is made on this machine and uploaded unseen. Only then is the old one touched."""

    def __init__(self, targets: Targets, overwrite: bool, appends: bool) -> None:
        super().__init__(targets, overwrite, appends, local_folder(targets.dest))
        self._dest = targets.dest
        parent, _, name = targets.dest.rpartition("/")
        self._lease_url, self._note_url = (
            f"{parent}/.{name}.{kind}.partial" for kind in ("lock", "publishing")
        )
        self._log = self.folder / "uploads"
        self._note: _Note | None = None
        """As `check_replaceable` last found it."""

    def check_writable(self) -> None:
        """A mistyped bucket or a missing right should show before the work, not after it."""
        Upload.start(self._dest, self._dest).abandon()

    def _settle_other_runs(self) -> None:
        """Complete an append that another machine has left half published, or else take it back."""
        note = self._read_note()
        if not note or not note.append or (self.is_publishing and note.plan == fingerprint(self.claimed)):
            return
        with lease(self._lease_url, self._owner()) as renew:
            if not (note := self._read_note()) or not (append := note.append):
                return
            storage.gather(
                Upload.abandon, [Upload(url, self._dest, token) for url, token in append["uploads"]]
            )
            if stamp_of(self._dest) == append["plan"]["extends"]["stamp"]:
                unlisted = foreign_files(self._dest) if note.names else []
                remove_objects([f"{self._dest}/{name}" for name in set(note.names) & set(unlisted)], renew)
            elif size_if_present(last_file_of(self._dest)) == append["size"]:
                for url in filter(set(append["sides"]).__contains__, self.targets.sides):
                    if storage.exists(next_version(url)):
                        download(next_version(url), self.folder / "side")
                        renew()
                        upload(self.folder / "side", url)
                if self.appends:
                    # As if it had been this machine's, so that the same command ends well.
                    super().clear()
                    for name in ("tally", "plan"):
                        write_file(self.folder / f"{name}.json", json.dumps(append[name]).encode())
                    (self.folder / "publishing").touch()
            self._remove_note(note)

    def _check_overwriting(self) -> None:
        self._note = note = self._read_note()
        goes_on = self.is_publishing or (note is not None and self.plan_id in ("", note.plan))
        # Another version's publication, which must be completed, may have left no note.
        gathered = [path.name for path in self.set_folder.glob("*")] if self.is_publishing else []
        check_replaceable(self.targets, self.overwrite or goes_on, [*gathered, *(note.names if note else ())])

    def start_upload(self, name: str) -> Upload:
        return self._start(f"{self._dest}/{name}")

    def size_in_set(self, name: str) -> int | None:
        size = super().size_in_set(name)
        has_begun = self.is_publishing if self.extends_dest else self._had_cleared
        return size_if_present(f"{self._dest}/{name}") if size is None and has_begun else size

    @property
    def _had_cleared(self) -> bool:
        return self._note is not None and self._note.plan == self.plan_id and self._note.is_cleared

    def mark_ready(self, built: BuiltOutput) -> None:
        sent = {upload.url: upload.state() for upload in built.uploads}
        write_file(self.folder / "sent.json", json.dumps(sent).encode())
        super().mark_ready(built)

    def publish(self) -> None:
        main = self.ready_files()[0]
        if not main or not main.exists():
            return
        saved = read_json(self.folder / "sent.json") or {}
        sent = [Upload(url, self._dest, **state) for url, state in saved.items()]
        self._abandon_uploads(but=sent)
        try:
            fresh = storage.gather(self._send, list(self._files().items()))
            with lease(self._lease_url, self._owner()) as renew:
                self.check_replaceable()
                waiting = {upload.url: upload for upload in (*self._waiting(sent, renew), *fresh)}
                if self.extends_dest:
                    self._announce_append(waiting.values(), renew)
                else:
                    self._clear_the_way(waiting, saved.keys() - waiting.keys(), renew)

                def commit(url: str) -> None:
                    renew()
                    waiting[url].commit()

                for turn in self._in_turns(waiting):
                    storage.gather(commit, turn)
        except BaseException:
            self._abandon_uploads(but=sent)
            raise
        self._log.unlink(missing_ok=True)
        os.replace(main, self.folder / "obsolete")

    def _start(self, url: str) -> Upload:
        upload = Upload.start(url, self._dest)
        with self._log.open("a") as log:
            log.write(json.dumps([url, upload.token]) + "\n")
        return upload

    def _send(self, file: tuple[str, Path]) -> Upload:
        upload = self._start(file[0])
        upload.send(file[1])
        return upload

    def _files(self) -> dict[str, Path]:
        files = {url: file for url, file in zip(self.targets, self.ready_files(), strict=True) if file}
        if files[self._dest].is_dir():
            files |= {f"{self._dest}/{file.name}": file for file in files.pop(self._dest).iterdir()}
        return files

    def _in_turns(self, urls: Iterable[str]) -> list[list[str]]:
        """Side files appear first, then shards, and last what makes the output complete."""

        def rank(url: str) -> int:
            if url in (self._dest, f"{self._dest}/{SHARD_INDEX}"):
                return 2
            return int(url.startswith(f"{self._dest}/") and not url.endswith(_SIDE_SUFFIXES))

        turns = [list(turn) for _, turn in groupby(sorted(urls, key=rank), rank)]
        # A file that grows comes first instead. Its old samples have not moved, so the old `.idx` holds.
        return turns[::-1] if self.extends_dest and turns[-1:] == [[self._dest]] else turns

    def _waiting(self, sent: Sequence[Upload], renew: Callable[[], None]) -> list[Upload]:
        """Those that have yet to appear. Nothing is touched unless all the others have."""

        def is_waiting(upload: Upload) -> bool:
            renew()
            if upload.is_waiting():
                return True
            if self.size_in_set(upload.url.rpartition("/")[2]) == upload.size:
                return False
            (self.folder / "publishing").unlink(missing_ok=True)
            raise OutputError(
                f"The unfinished upload of {upload.url} is gone, perhaps by a lifecycle rule of the bucket. "
                "Repeat the command, which makes it again."
            )

        return [upload for upload, waits in zip(sent, storage.gather(is_waiting, sent), strict=True) if waits]

    def _announce_append(self, uploads: Iterable[Upload], renew: Callable[[], None]) -> None:
        """Nothing is deleted. The bucket gets all that another machine needs to go on after a kill."""
        files = self._files()
        sides = [url for url in self.targets.sides if url in files]
        append = {
            "plan": self.claimed,
            "tally": self.ready_tally().to_json(),
            "uploads": [(each.url, each.token) for each in uploads],
            "size": files[last_file_of(self._dest)].stat().st_size,
            "sides": sides,
        }
        note = _Note(self.plan_id, sorted(self.added_shards()), False, append)
        write_file(self._note_url, json.dumps(note).encode())
        (self.folder / "publishing").touch()
        for url in sides:
            renew()
            upload(files[url], next_version(url))

    def _clear_the_way(
        self, waiting: Collection[str], arrived: Collection[str], renew: Callable[[], None]
    ) -> None:
        dest = self._dest
        old = [url for url in self.targets if storage.exists(url)]
        if dest in old and storage.is_folder(dest):
            old[:1] = [f"{dest}/{name}" for name in files_below(dest)]
        elif dest in old and are_our_side_files(self.targets.former_sides):
            old += self.targets.former_sides
        names = sorted(url[len(dest) + 1 :] for url in {*old, *waiting} if url.startswith(f"{dest}/"))
        note = _Note(self.plan_id, names, self._had_cleared)
        write_file(self._note_url, json.dumps(note).encode())
        (self.folder / "publishing").touch()
        # A file that has no side files is replaced in one step. Otherwise the old data goes first.
        if not old == list(waiting) == [dest]:
            for turn in reversed(self._in_turns(set(old).difference(arrived))):
                remove_objects(turn, renew)
        write_file(self._note_url, json.dumps(note._replace(is_cleared=True)).encode())

    def _read_note(self) -> _Note | None:
        try:
            return _Note(*json.loads(read_if_present(self._note_url, MAX_MANIFEST_BYTES) or b""))
        except (ValueError, TypeError):
            return None

    def _remove_note(self, note: _Note) -> None:
        for url in reversed(self.targets.sides) if note.append else ():
            remove_object(next_version(url))
        remove_object(self._note_url)

    def _owner(self) -> str:
        path = self.folder / "owner"
        if not path.exists():
            write_file(path, os.urandom(16).hex().encode())
        return path.read_text()

    def _abandon_uploads(self, but: Sequence[Upload] = ()) -> None:
        """Unfinished uploads cannot be seen, but they are billed."""
        if not self._log.exists():
            return
        wanted = {upload.token for upload in but}
        lines = self._log.read_text(errors="replace").splitlines(keepends=True)
        # A full disk may have torn a line.
        logged = [json.loads(line) for line in lines if line.endswith('"]\n') and line.count('["') == 1]
        unwanted = [Upload(url, self._dest, token) for url, token in logged if token not in wanted]
        storage.gather(Upload.abandon, unwanted)

    def clear_up(self) -> None:
        super().clear_up()
        if (note := self._read_note()) and note.is_cleared:
            remove_object(self._note_url)

    def clear(self) -> None:
        note = self._read_note() if self.is_published else None
        if note and note.plan == fingerprint(read_json(self.folder / "plan.json")):
            self._remove_note(note)
        self._abandon_uploads()
        super().clear()
