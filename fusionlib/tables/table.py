"""A file's table, and its columns as numbers or labels."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile

import numpy as np
import pandas as pd

from fusionlib.tables import binary
from fusionlib.tables.blocks import data_beneath
from fusionlib.tables.cells import decimal_marks, is_gap, number
from fusionlib.tables.headers import find_header
from fusionlib.tables.names import TableError, place, tidy
from fusionlib.tables.placeholders import Codes, matches, suspects
from fusionlib.tables.text import text_readings

MAX_BYTES = 500_000_000
File = str | os.PathLike[str]

_WORKBOOK = "an xlsx workbook"
_NETCDF = "a netCDF or HDF5 file"
_PARQUET = "a Parquet file"
_NPZ = "an npz archive"
_FORMATS = {
    **dict.fromkeys([".xlsx", ".xlsm"], _WORKBOOK),
    **dict.fromkeys([".nc", ".nc4", ".cdf", ".netcdf", ".h5", ".hdf5", ".hdf"], _NETCDF),
    **dict.fromkeys([".parquet", ".pq"], _PARQUET),
    ".npz": _NPZ,
}


def read_table(
    path: File, columns: Sequence[str | int], *, missing: Sequence[str | float] = (), real: Sequence[float] = ()
) -> pd.DataFrame:
    """Read columns of numbers from a table in any of the formats in docs/tables.md.

    Args:
        path: The file. `book.xlsx#name` picks a sheet, and `scan.nc#name` a group.
        columns: Their names, or their numbers, from 1.
        missing: Values or words that stand for no value. They come back as NaN; any other gap is an error.
        real: Values that look like placeholders, such as −999, but are data.

    Returns:
        The columns as floats, indexed by line number, or by row number in a file of arrays.

    Raises:
        TableError: A ValueError that gives the line, if anything could be read in two ways.

    >>> from fusionlib.files import SHIPPED
    >>> read_table(SHIPPED / "data/examples/high.csv", ["shear", "flux"]).shape
    (24, 2)
    """
    names = list(dict.fromkeys(map(str, columns)))
    numbers = Table.load(path, names).numbers(names, Codes(missing, real))
    return numbers.rename(columns={str(column): column for column in columns})


def file_and_part(path: File) -> tuple[Path, str]:
    """The two parts of `book.xlsx#sheet` or `scan.nc#group`; any other path has no second part."""
    text = str(path)
    for mark in (i for i, character in enumerate(text) if character == "#"):
        if _FORMATS.get(Path(text[:mark]).suffix.lower()) in (_WORKBOOK, _NETCDF):
            return Path(text[:mark]).expanduser(), text[mark + 1 :]
    return Path(text).expanduser(), ""


@dataclass(frozen=True)
class Table:
    """Every column of a file, as the file has it. The index is named `line` or `row`, and counts from 1."""

    path: File
    cells: pd.DataFrame

    @classmethod
    def load(cls, path: File, wanted: Sequence[str]) -> Table:
        """The table in a file that has the `wanted` columns."""
        file, part = file_and_part(path)
        if not file.exists() or file.is_dir():
            start = "" if file.is_absolute() else f"; relative paths start from {Path.cwd()}"
            raise TableError(f"there is no file {file}{start}")
        if file.stat().st_size > MAX_BYTES:
            raise TableError(f"{path} is larger than the limit of {MAX_BYTES // 10**6} MB")
        kind = _FORMATS.get(file.suffix.lower())
        if kind is None:
            header, rows = find_header(path, text_readings(file), wanted, sheets=False)
            return cls(path, data_beneath(path, header, rows, wanted))
        try:
            return cls(path, _binary_cells(path, kind, file, part, wanted))
        except TableError:
            raise
        except ImportError as error:
            raise TableError(
                f"{path} is {kind}, which needs fusionlib's `formats` extra ({error}): "
                'in the checkout, run pip install ".[formats]"'
            ) from error
        except (BadZipFile, KeyError, OSError, ParseError, RuntimeError, ValueError) as error:
            raise TableError(f"{path} is not {kind} that can be read: {error}") from error

    @property
    def header(self) -> list[str]:
        return list(self.cells.columns)

    def at(self, label: object) -> str:
        """A row's place, for messages."""
        return f"{self.path}, {self.cells.index.name} {label}"

    def text(self, name: str) -> pd.Series:
        """One column as text, empty where it has no value."""
        return _as_text(self.cells.iloc[:, place(self.path, self.header, name)])

    def others(self, names: Sequence[str]) -> pd.DataFrame:
        """The columns that `names` do not stand for, as they are. One with no name of its own gets its number."""
        taken = {place(self.path, self.header, name) for name in names}
        columns: dict[str, pd.Series] = {}
        for i, cell in enumerate(self.header):
            name = tidy(cell)
            column = self.cells.iloc[:, i]
            if i not in taken and (name or (_as_text(column) != "").any()):
                columns[name if name and name not in (*columns, *names) else f"column {i + 1}"] = column
        return pd.DataFrame(columns, index=self.cells.index)

    def numbers(self, names: Sequence[str], codes: Codes, *, optional: Sequence[str] = ()) -> pd.DataFrame:
        """These columns as floats, with NaN for the codes that mean missing.

        A row that lacks a value in an `optional` column has NaN in its gaps. Any other gap is an error.
        """
        cells = self._distinct(names)
        said_missing = cells.isin([str(code) for code in codes.missing])
        values = self._floats(cells.mask(said_missing))
        said_missing |= matches(values.to_numpy(), codes.missing)
        values = values.mask(said_missing)
        excused = values[list(optional)].isna().any(axis=1)
        for name, column in values.items():
            if (infinite := np.isinf(column)).any():
                raise TableError(f"{self.at(infinite.idxmax())}, column {name!r}: the value is not a finite number")
            if (gaps := column.isna() & ~said_missing[name] & ~excused).any():
                raise TableError(f"{self.at(gaps.idxmax())}: column {name!r} has no value")
            self._refuse_placeholders(column, codes)
        return values

    def _distinct(self, names: Sequence[str]) -> pd.DataFrame:
        """The columns under these names, which must not be two spellings of one."""
        found: dict[int, str] = {}
        for name in names:
            column = place(self.path, self.header, name)
            if column in found:
                raise TableError(
                    f"{self.path}: {found[column]!r} and {name!r} are the same column, "
                    "and no column can be both an input and a target, or be used twice"
                )
            found[column] = name
        return self.cells.iloc[:, list(found)].set_axis(list(names), axis=1)

    def _floats(self, cells: pd.DataFrame) -> pd.DataFrame:
        text = {name: _as_text(column).tolist() for name, column in cells.items() if column.dtype.kind not in "biuf"}
        marks = decimal_marks([cell for column in text.values() for cell in column])
        floats = {name: column.to_numpy(float, na_value=np.nan) for name, column in cells.items() if name not in text}
        for name, column in text.items():
            floats[name] = np.empty(len(column))
            for row, cell in enumerate(column):
                try:
                    floats[name][row] = number(cell, marks)
                except ValueError as error:
                    raise TableError(f"{self.at(cells.index[row])}, column {name!r}: {cell!r} {error}") from None
        return pd.DataFrame(floats, index=cells.index)[cells.columns]

    def _refuse_placeholders(self, column: pd.Series, codes: Codes) -> None:
        for code in suspects(column.to_numpy()):
            if not matches(np.array([code]), codes.real).any():
                typed = next(text for text in (f"{code:g}", f"{code:.12g}") if matches(np.array(code), [text]))
                raise TableError(
                    f"{self.at((column == code).idxmax())}, column {column.name!r}: {typed} stands apart from the "
                    f"other values, and often marks a missing one. Say which it is, with --missing {typed} or "
                    f"--real {typed} (in Python or a notebook, `missing` or `real`)"
                )

    def labels(self, name: str, rows: pd.Index) -> pd.Series:
        """One column as text, at these rows, each of which must have a label."""
        labels = self.text(name).loc[rows]
        if (gaps := labels.map(is_gap)).any():
            raise TableError(f"{self.at(gaps.idxmax())}: column {name!r} has no label; give one in every row")
        return labels


def _binary_cells(path: File, kind: str, file: Path, part: str, wanted: Sequence[str]) -> pd.DataFrame:
    if kind == _WORKBOOK:
        header, rows = find_header(path, binary.workbook_readings(file, part), wanted, sheets=True)
        return data_beneath(path, header, rows, wanted)
    if kind == _NETCDF:
        cells = binary.netcdf_table(file, part, wanted)
    elif kind == _PARQUET:
        cells = binary.parquet_table(file)
    else:
        cells = binary.npz_table(file, wanted)
    if cells.empty:
        raise TableError(f"{path} has no rows")
    return cells.rename(columns=str).set_axis(pd.RangeIndex(1, len(cells) + 1, name="row"))


def _as_text(column: pd.Series) -> pd.Series:
    cells = column.astype(object).where(column.notna(), "")
    return pd.Series([str(cell).strip() for cell in cells], column.index, object, column.name)
