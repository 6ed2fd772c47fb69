"""Find the files of a table that is in many parts, and the columns that live in folder names."""

import glob
import itertools
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from urllib.parse import unquote

from dualfit.files.sources import STANDARD_INPUT

_PARTITION = re.compile(r"([^=]+)=(.*)", re.DOTALL)
_NULL = "__HIVE_DEFAULT_PARTITION__"


def matching(pattern: Path) -> list[Path]:
    """List the file of that name, those in that folder or those that match, in natural order."""
    if str(pattern) == STANDARD_INPUT:
        return [pattern]
    if pattern.is_dir():
        names = set(_files_in(pattern))
    elif pattern.exists() or not glob.has_magic(str(pattern)):
        return [pattern]
    else:
        names = set()
        for path in map(Path, glob.glob(str(pattern), recursive=True)):
            if path.is_file() and not _is_marker(path):
                names.add(path)
            elif path.is_dir() and _PARTITION.fullmatch(path.name):
                names.update(_files_in(path))
    if not names:
        raise FileNotFoundError(f"{pattern}: no file matches.")
    return sorted(names, key=_natural_order)


def _natural_order(path: Path) -> tuple[str, str]:
    """Return a key by which part-9 comes before part-10."""
    return re.sub(r"\d+", lambda number: number[0].zfill(20), str(path)), str(path)


def _is_marker(path: Path) -> bool:
    """Tell whether it is one of the files that Spark and Dask leave beside the data."""
    return path.name in ("_SUCCESS", "_metadata", "_common_metadata")


def _files_in(folder: Path) -> Iterator[Path]:
    """Yield the data files. As in Arrow and Spark, names that start with "." or "_" are not."""
    if (folder / "_delta_log").is_dir():
        raise ValueError(
            f"{folder}: this is a Delta table, whose files hold deleted rows too. "
            "Export it as Parquet."
        )
    for path in folder.iterdir():
        if path.name.startswith((".", "_")) and not _PARTITION.fullmatch(path.name):
            continue
        yield from _files_in(path) if path.is_dir() else [path]


def partition_values(
    path: Path, pattern: Path, is_wanted: Callable[[str], bool]
) -> dict[str, str | None]:
    """Return the columns that folders such as `region=north` give to a file of the pattern.

    A folder that the pattern spells out is the same for every row, and may have nothing to do with
    the table. So it counts only if the user or the model asks for its column.
    """
    spelled = list(itertools.takewhile(lambda part: not glob.has_magic(part), pattern.parts))
    values: dict[str, str | None] = {}
    for depth, folder in enumerate(path.parent.parts):
        match = _PARTITION.fullmatch(folder)
        if match and (depth >= len(spelled) or is_wanted(unquote(match[1]))):
            values[unquote(match[1])] = None if match[2] == _NULL else unquote(match[2])
    return values
