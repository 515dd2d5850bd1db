"""A folder of CSV, TSV or JSON Lines files, which are the parts of one table of URLs."""

from converter import storage
from converter.dataset.columns.tables import joined_column, load_table, read_table_file, settle_names
from converter.dataset.detect.containers import url_table_files
from converter.errors import DataError, printable
from converter.options import Options
from converter.readers.base import Inventory, Source, Splits
from converter.readers.tables.source import TableSource
from converter.schema.manifest import fingerprint
from converter.storage.trees.folders import folder_tree

_DEPTH = 3


def find(origin: str, options: Options, listing: bytes | None) -> Inventory:
    tree = folder_tree(origin)
    files = sorted(url_table_files(tree.files_within(_DEPTH)))
    if not files:
        raise DataError(f"There is no table in {printable(origin)}. Check the path.")

    def open_split(split: str, splits: Splits) -> Source:
        names = list(splits.get(split) or files)
        paths = [storage.join(origin, name) for name in names]
        tables = [load_table(read_table_file(path), path, options) for path in paths]
        settle_names(tables)
        source = TableSource(sum(map(len, tables)))
        for name in dict.fromkeys(name for table in tables for name in table.columns):
            source.add(name, *joined_column(tables, name))
        source.paths, source.fingerprint = paths, fingerprint([names, tree.look_up(names)])
        source.warnings = [each for table in tables for each in table.warnings]
        source.decisions = tables[0].decisions
        return source

    return Inventory(open_split, files=files, takes={"encoding"})
