"""Finding the header among a file's rows, and with it the right way to cut them into cells."""

from collections.abc import Callable, Iterator, Sequence
from itertools import dropwhile, islice
from statistics import mode
from typing import NamedTuple

from fusionlib.tables.cells import could_be_units, has_figures, is_failure, is_gap, is_number
from fusionlib.tables.names import TableError, is_position, likeness, no_column, places

HEADER_LINES = 1000  # a header is sought among this many
_SUGGESTED_LINES = 50  # and a misspelt one among this many
_COMMENT_MARKS = ("#", "!", "%", "//")


class Row(NamedTuple):
    """A line's number, from 1, and its cells."""

    line: int
    cells: list[str]

    @property
    def is_comment(self) -> bool:
        return bool(self.cells) and self.cells[0].startswith(_COMMENT_MARKS) and not is_failure(self.cells[0])

    @property
    def has_values(self) -> bool:
        return not self.is_comment and has_figures(self.cells) and not could_be_units(self.cells)

    def names(self, wanted: Sequence[str]) -> bool:
        return all(places(self.cells, name) for name in wanted)

    def fits(self, header: Row) -> bool:
        """Whether this row has as many cells as the header, but for empty ones at the end of either."""
        return not any(self.cells[len(header.cells) :]) and not any(header.cells[len(self.cells) :])

    def above_numbers(self, beneath: Row) -> list[str]:
        """The cells, without those in the columns of labels if the two rows line up."""
        if len(self.cells) != len(beneath.cells):
            return self.cells
        return [cell for cell, below in zip(self.cells, beneath.cells, strict=True) if is_number(below)]


Reading = Callable[[], Iterator[Row]]  # one way to cut a file into cells


class _Start(NamedTuple):
    """A header, the reading that shows it, and whether the first row of numbers has as many cells."""

    header: Row
    reading: Reading
    fits: bool


def find_header(
    path: object, readings: Sequence[Reading], wanted: Sequence[str], *, sheets: bool
) -> tuple[Row, Iterator[Row]]:
    """The header of the table that has the `wanted` columns, and the rows after it.

    The `readings` are rival ways to cut one text or, with `sheets`, the sheets of a workbook.
    """
    named = [name for name in wanted if not is_position(name)]
    if named:
        starts = [start for reading in readings if (start := _named_start(reading, named))]
    else:
        tried = readings if sheets else [max(readings, key=_clarity)]
        starts = [start for reading in tried if (start := _numbered_start(path, reading, wanted))]
    if not starts:
        raise _no_header(path, readings, named) if named else TableError(f"{path} has no rows of numbers")
    if sheets and len(starts) > 1:
        raise TableError(f"{len(starts)} sheets of {path} have these columns; choose one as {path}#SHEET")
    start = max(starts, key=_preference)
    if not start.fits:  # `flux` may be found only because the wrong cut has split `flux [MW]`
        likeliest = _likeliest_header(readings, named)
        if likeliest.fits and not likeliest.header.names(named):
            raise _no_header(path, readings, named)
    return start.header, islice(start.reading(), start.header.line, None)


def _preference(start: _Start) -> tuple[bool, int, bool]:
    """The first header that fits, so that no data lie above it; or else the last, since titles come first."""
    return start.fits, -start.header.line if start.fits else start.header.line, len(start.header.cells) > 1


def _named_start(reading: Reading, named: Sequence[str]) -> _Start | None:
    """The last row that has all these names before the numbers start; a comment is a last resort."""
    header = None
    for row in islice(reading(), HEADER_LINES):
        if header and row.has_values:
            return _Start(header, reading, fits=row.fits(header))
        if row.names(named) and (header is None or header.is_comment or not row.is_comment):
            header = row
    return _Start(header, reading, fits=False) if header else None


def _sample(reading: Reading) -> list[Row]:
    return [row for row in islice(reading(), HEADER_LINES) if any(row.cells) and not row.is_comment]


def _clarity(reading: Reading) -> tuple[int, int]:
    """With no names to go by, the right cut gives the most numbers, and then the fewest other cells."""
    cells = [cell for row in _sample(reading) for cell in row.cells if cell]
    return sum(is_number(cell) or is_failure(cell) for cell in cells), -len(cells)


def _numbered_start(path: object, reading: Reading, wanted: Sequence[str]) -> _Start | None:
    """For columns that are chosen by number: the table's own header if it has one, or else 1, 2, 3, ..."""
    sample = _sample(reading)
    values = [row for row in sample if row.has_values]
    if not values:
        return None
    width = mode(len(row.cells) for row in values)
    first, *rest = dropwhile(lambda row: len(row.cells) != width and not is_number(row.cells[0]), values)  # titles
    if rest and _is_header_of_numbers(path, first, rest[0], wanted):
        return _Start(first, reading, fits=True)
    above = [row for row in sample if row.line < first.line and len(row.cells) == width and _is_prose(row)]
    header = above[0] if above else Row(_line_above(sample, first), [str(i + 1) for i in range(width)])
    return _Start(header, reading, fits=True)


def _is_prose(row: Row) -> bool:
    return not has_figures(row.cells) and not any(map(is_failure, row.cells))


def _line_above(sample: list[Row], first: Row) -> int:
    """The line above a table with no header, whose first runs may have failed."""
    failed = [row.line for row in sample if any(map(is_failure, row.cells))]
    return min([first.line, *failed]) - 1


def _is_header_of_numbers(path: object, row: Row, beneath: Row, wanted: Sequence[str]) -> bool:
    """Whether the wanted numbers are names in this row, as in our own predictions or a table that pandas wrote."""
    filled = [cell for cell in row.cells if cell]
    if len(filled) > 1 and filled == [str(i) for i in range(len(filled))]:
        if "0" in wanted:
            return True
        if not all(map(is_position, beneath.cells)):
            raise TableError(f"{path}, line {row.line}: is 0, 1, ... a header or data? Put a row of names at the top")
    words = [cell for cell in row.above_numbers(beneath) if not (is_number(cell) or is_gap(cell) or is_failure(cell))]
    return bool(words) and row.names(wanted)


def _likeliest_header(readings: Sequence[Reading], named: Sequence[str]) -> _Start:
    """The row of text that is most like the wanted names, among those that fit the numbers if any does."""

    def merit(start: _Start) -> tuple[bool, float]:
        cells = start.header.cells
        return start.fits, sum(max((likeness(name, cell) for cell in cells), default=0) for name in named)

    starts = [_Start(Row(0, []), readings[0], fits=False)]
    for reading in readings:
        rows = list(islice(reading(), _SUGGESTED_LINES))
        widths = {len(row.cells) for row in rows if row.has_values} - {1}
        starts += [_Start(row, reading, len(row.cells) in widths) for row in rows if not row.has_values]
    return max(starts, key=merit)


def _no_header(path: object, readings: Sequence[Reading], named: Sequence[str]) -> TableError:
    """The error for a file in which no row has all these names."""
    rows = islice(max(readings, key=_clarity)(), _SUGGESTED_LINES)
    if all(row.has_values or not any(row.cells) for row in rows):
        return TableError(f"{path} has no column {named[0]!r}, and no header: choose its columns by number, from 1")
    header = _likeliest_header(readings, named).header.cells
    return no_column(path, header, next(name for name in named if not places(header, name)))
