"""CSV and TSV."""

import csv
import io
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise

from .rows import NAMES_WANTED, Labelled, find_parts, labelled, listed

_HEADER_WITHIN_LINES = 20
_DELIMITERS = ",;\t|"


def read_sheet(content: str) -> list[Labelled]:
    lines = io.StringIO(content, newline="").readlines()
    above, delimiter, header, (text_at, intent_at) = _find_header(lines)
    rows = []
    for number, cells in _rows(lines, above + 1, delimiter):
        if not "".join(cells).strip() or _names(cells) == _names(header):
            continue
        if len(cells) <= max(text_at, intent_at) or "".join(cells[len(header) :]).strip():
            raise ValueError(
                f"Line {number} has {len(cells)} cell{'s' if cells[1:] else ''}, and the header "
                f"{len(header)}. "
                f"Fill each column, and put quotes around a text that has {delimiter!r} in it."
            )
        rows.append((number, labelled(f"Line {number}", cells[text_at], cells[intent_at])))
    _refuse_intents_named_once(rows)
    return [row for _, row in rows]


def _find_header(lines: list[str]) -> tuple[int, str, list[str], tuple[int, int]]:
    """The first line that names both columns. It shows the delimiter too."""
    tried = [
        (above, delimiter, next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), []))
        for above, line in enumerate(lines[:_HEADER_WITHIN_LINES])
        for delimiter in _DELIMITERS
    ]
    for above, delimiter, cells in tried:
        if parts := find_parts(cells):
            return above, delimiter, cells, parts
    found = next((cells for _, _, cells in tried if len([*filter(None, cells)]) > 1), tried[0][2])
    raise ValueError(f"It needs a header with {NAMES_WANTED}. Its columns are {listed(found)}.")


def _rows(lines: list[str], start: int, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each row's cells, with the number of its first line."""
    rows = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True)
    number = start + 1
    remedy = 'A text that starts with " must be in quotes itself, with each " in it doubled.'
    try:
        for cells in rows:
            if any(_holds_rows(cell, delimiter) for cell in cells):
                raise ValueError(
                    f"Line {number} opens a quote that takes in the rows up to line "
                    f"{start + rows.line_num}. {remedy}"
                )
            yield number, cells
            number = start + rows.line_num + 1
    except csv.Error as error:
        raise ValueError(f"Line {number}: {error}. Check its quotes. {remedy}") from None


def _holds_rows(cell: str, delimiter: str) -> bool:
    """Is it the end of one row and the start of another? In prose a space follows a comma."""
    if "\n" not in cell and "\r" not in cell:
        return False
    parts = (part for line in cell.splitlines() for part in line.split(delimiter)[1:])
    return any(delimiter == "\t" or part[:1].strip() for part in parts)


def _refuse_intents_named_once(rows: Sequence[tuple[int, Labelled]]) -> None:
    """Merged cells are saved so. Their texts would all be taken for out of scope."""
    runs = [list(run) for _, run in groupby(rows, key=lambda row: row[1].intent)]
    named = [row.intent for _, row in rows if row.intent]
    blank = [after for _, after in pairwise(runs) if not after[0][1].intent]
    if not blank:
        return
    # A few texts that are out of scope may end a short list of one text for each intent.
    is_a_short_list = blank == runs[-1:] and len(runs[-1]) <= len(named)
    if len(named) < 1.5 * len(set(named)) and not is_a_short_list:
        raise ValueError(
            f"Line {blank[0][0][0]} has no intent, and most intents are named only once, as with "
            "merged cells. Write the intent on every row. Texts that are out of scope may come "
            "first, with none."
        )


def _names(cells: list[str]) -> list[str]:
    return [cell.strip().lower() for cell in cells]
