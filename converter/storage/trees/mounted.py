"""A tree whose zips are folders, as if they had been unpacked where they lie."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from converter.errors import SampleError
from converter.storage import RandomFile
from converter.storage.trees.base import FileInfo, IndexedTree, Tree
from converter.storage.trees.zips import ZipTree

_PLACE_BITS = 40
_IN_A_ZIP = 1 << 62


class MountedTree(IndexedTree):
    """A zip that holds one folder adds that folder. Any other becomes a folder of its own name."""

    def __init__(self, outer: Tree, zips: Sequence[str], encoding: str | None) -> None:
        super().__init__(outer.location)
        self._outer, self._names = outer, set(zips)
        self._zips = [ZipTree(outer.open(name), encoding) for name in sorted(zips)]
        tops = [each.contents("") for each in self._zips]
        wrappers = [[name for name in top.folders if name != "__MACOSX"] for top in tops]
        uses = Counter(name for names in wrappers for name in names)
        self._folders = [
            "" if len(names) == 1 and uses[names[0]] == 1 and len(top.files) < 4 else name[:-4] + "/"
            for name, top, names in zip(sorted(zips), tops, wrappers, strict=True)
        ]
        self.warnings = [*outer.warnings, *(warning for each in self._zips for warning in each.warnings)]

    def _index(self, folder: str) -> tuple[list[str], dict[str, FileInfo]]:
        folders: list[str] = []
        files: dict[str, FileInfo] = {}
        for number, (mount, inner) in enumerate(zip(self._folders, self._zips, strict=True)):
            if mount and not folder:
                folders.append(mount[:-1])
            elif folder.startswith(mount):
                below, members = inner._index(folder[len(mount) :])
                folders += below
                mark = _IN_A_ZIP | number << _PLACE_BITS
                files |= {
                    name: (size, version, mark | place) for name, (size, version, place) in members.items()
                }
        try:
            own = self._outer.contents(folder)
        except FileNotFoundError:
            return sorted(set(folders)), files
        names = [name for name in own.files if folder or name not in self._names]
        files |= zip(names, self._outer.look_up([folder + name for name in names]), strict=True)
        return sorted({*folders, *own.folders}), files

    def _holder(self, place: int) -> tuple[Tree, int]:
        if not place & _IN_A_ZIP:
            return self._outer, place
        return self._zips[(place ^ _IN_A_ZIP) >> _PLACE_BITS], place & (1 << _PLACE_BITS) - 1

    def head(self, path: str, info: FileInfo) -> bytes:
        tree, place = self._holder(info[2])
        return tree.head(self._top + path, (*info[:2], place))

    def open_listed(self, path: str, info: FileInfo) -> RandomFile:
        tree, place = self._holder(info[2])
        return tree.open_listed(self._top + path, (*info[:2], place))

    def read(
        self, paths: Sequence[str], sizes: Sequence[int], places: Sequence[int]
    ) -> list[bytes | SampleError]:
        by_tree = defaultdict(list)
        for row, (path, size, place) in enumerate(zip(paths, sizes, places, strict=True)):
            tree, inner = self._holder(place)
            by_tree[tree].append((row, self._top + path, size, inner))
        found: dict[int, bytes | SampleError] = {}
        for tree, wanted in by_tree.items():
            rows, *files = zip(*wanted, strict=True)
            found |= dict(zip(rows, tree.read(*files), strict=True))
        return [found[row] for row in range(len(paths))]
