"""Split a JSON Lines, JSON, CSV or Excel file into records of known columns."""

import csv
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from io import BufferedReader, BytesIO, StringIO, TextIOWrapper
from itertools import chain, dropwhile, islice
from typing import Any

lazy import chardet
lazy from openpyxl import load_workbook  # type: ignore[import-untyped]
lazy from openpyxl.utils.escape import unescape  # type: ignore[import-untyped]

from evalr_tracing._datasets.columns import CONTENT_COLUMNS, RAGAS_MARKERS, resolve_column

# A row's line number, and either its values by column or the error that made it unreadable.
type Record = tuple[int, dict[str, Any] | ValueError]
type _TableRow = tuple[int, Sequence[str] | ValueError]

_MAX_CELL_LENGTH = 2**24
_MAX_TITLE_LINES = 50
_DELIMITERS = "\t;,|"
# The encodings that Excel saves CSV in. Other Latin code pages are not reliably distinguishable
# from cp1252.
_CSV_ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"),
    *("cp1252", "cp1251", "cp1253", "cp1255", "cp1256", "cp932", "cp949", "gb18030"),
)
_CODE_FENCE = "```"
_FORMULA_ESCAPE = re.compile(r"\A'(?=[=+\-@\t\r'])")
_JSON_VALUE_START = re.compile(r"[^\s,\[\]]")
_UNDECODED_BYTE = re.compile("[\udc80-\udcff]")
_NO_HEADER = (
    "no header names a field of a test case. "
    "Name the columns input, actual_output, retrieval_context or turns."
)


def read_records(file: BufferedReader, suffix: str) -> Iterator[Record]:
    """Choose the format by `suffix`, or else by content. Raise `ValueError` for an invalid file."""
    head = file.peek()
    json_encoding = json.detect_encoding(head)
    is_json = head.decode(json_encoding, "ignore").lstrip().startswith(("[", "{"))
    if suffix in (".xlsx", ".xlsm") or head.startswith(b"PK\3\4"):
        return _read_workbook(file.read())
    if "json" in suffix or (is_json and suffix not in (".csv", ".tsv")):
        # With surrogateescape, an invalid byte affects only its own row.
        return _read_json(TextIOWrapper(file, json_encoding, "surrogateescape"), suffix)
    return _read_csv(file.read())


def _read_json(file: TextIOWrapper, suffix: str) -> Iterator[Record]:
    lines = ("\n" if line.lstrip().startswith(("#", "//", _CODE_FENCE)) else line for line in file)
    numbered_lines = dropwhile(lambda item: item[1].isspace(), enumerate(lines, 1))
    for number, line in numbered_lines:
        if line.lstrip().startswith("[") or line.strip() == "{" or suffix == ".json":
            # The whole document is parsed first, so that an invalid one incurs no judging cost.
            yield from list(_parse_json_document("\n" * (number - 1) + line + "".join(lines)))
        else:
            yield from _parse_json_lines(chain([(number, line)], numbered_lines))


def _parse_json_lines(numbered_lines: Iterable[tuple[int, str]]) -> Iterator[Record]:
    for number, line in numbered_lines:
        if not line.isspace():
            try:
                # Concatenated files contain byte-order marks, and lines cut from an array, commas.
                yield number, _select_columns(json.loads(line.strip("\ufeff, \n")), line)
            except json.JSONDecodeError as error:
                yield number, ValueError(f"invalid JSON at column {error.colno}: {error.msg}.")
            except ValueError, RecursionError:
                yield number, ValueError("the JSON is nested too deeply, or a number is too long.")


def _parse_json_document(text: str) -> Iterator[Record]:
    """Yield the items of an array, or consecutive objects, with the line that each starts on."""
    decoder, line, start, end = json.JSONDecoder(), 1, 0, 0
    try:
        if text.lstrip().startswith("["):
            decoder.decode(text)  # detects a truncated array, whose items are each valid
        while match := _JSON_VALUE_START.search(text, end):
            line += text.count("\n", start, match.start())
            start = match.start()
            value, end = decoder.raw_decode(text, start)
            yield line, _select_columns(value, text[start:end])
    except (ValueError, RecursionError) as error:
        raise ValueError(f"invalid JSON: {error}") from None


def _select_columns(value: object, source: str) -> dict[str, Any] | ValueError:
    if _UNDECODED_BYTE.search(source):
        return ValueError("the text is not UTF-8, which JSON requires.")
    if not isinstance(value, dict):
        return ValueError('a case must be an object, such as {"input": "..."}.')
    return {column: item for key, item in value.items() if (column := resolve_column(key))}


def _read_csv(data: bytes) -> Iterator[Record]:
    match = chardet.detect(data, max_bytes=len(data) + 1, include_encodings=_CSV_ENCODINGS)
    try:
        lines = StringIO(data.decode(match["encoding"] or "utf-8"), newline="")
    except UnicodeDecodeError as error:
        raise ValueError(f"{error}. Save the file as CSV UTF-8 or as .xlsx.") from None
    for number, line in enumerate(islice(lines, _MAX_TITLE_LINES), 1):
        if _is_header(re.split(f"[{_DELIMITERS}]", line)):
            return _parse_table(_split_csv_rows(line, lines, number))
    raise ValueError(_NO_HEADER if data.strip() else "it contains no cases.")


def _split_csv_rows(header: str, lines: Iterable[str], header_number: int) -> Iterator[_TableRow]:
    csv.field_size_limit(_MAX_CELL_LENGTH)
    sniffer = csv.Sniffer()
    sniffer.preferred = sorted(_DELIMITERS, key=header.count, reverse=True)
    # The appended comma is the delimiter of a single-column file, which has none to detect.
    delimiter = sniffer.sniff(header.strip("\r\n") + ",", _DELIMITERS).delimiter
    reader = csv.reader(
        chain([header], lines), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    while True:
        number = header_number + reader.line_num
        try:
            yield number, next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            last_line = header_number + reader.line_num - 1
            yield number, ValueError(f"invalid CSV on line {last_line}: {error}. Check its quotes.")


def _read_workbook(data: bytes) -> Iterator[Record]:
    try:
        with closing(load_workbook(BytesIO(data), data_only=True)) as workbook:
            sheets = {
                sheet.title: [
                    ["" if value is None else unescape(str(value)) for value in row]
                    for row in sheet.values
                ]
                for sheet in workbook.worksheets
            }
    except Exception as error:  # openpyxl passes on the errors of zipfile and of its XML parser
        raise ValueError(f"invalid .xlsx workbook: {error}") from None
    titles = [
        title for title, rows in sheets.items() if any(map(_is_header, rows[:_MAX_TITLE_LINES]))
    ]
    if len(titles) != 1:
        raise ValueError(f"the sheets {titles} all have cases. Keep one." if titles else _NO_HEADER)
    rows = dropwhile(lambda row: not _is_header(row[1]), enumerate(sheets[titles[0]], 1))
    return _parse_table(rows)


def _is_header(cells: Sequence[str]) -> bool:
    return not (CONTENT_COLUMNS | RAGAS_MARKERS).isdisjoint(map(resolve_column, cells))


def _parse_table(rows: Iterator[_TableRow]) -> Iterator[Record]:
    """Parse `rows`, of which the first is the header. An empty cell becomes None."""
    number, header = next(rows)
    if isinstance(header, ValueError):
        raise header
    columns = [resolve_column(heading) for heading in header]
    if duplicates := [column for column in columns if column and columns.count(column) > 1]:
        raise ValueError(f"line {number}: two columns are named {duplicates[0]}.")
    for number, cells in rows:
        if isinstance(cells, ValueError):
            yield number, cells
        elif any(map(str.strip, cells[len(columns) :])):
            count = f"it has {len(cells)} cells, but the header has {len(columns)}."
            yield number, ValueError(f"{count} Quote text that contains the delimiter.")
        elif "".join(cells).strip() not in ("", _CODE_FENCE):
            values = {c: v for c, v in zip(columns, cells, strict=False) if c and v.strip()}
            if len(columns) == 1 or not _is_repeated_header(values, columns):
                unescaped = {c: _FORMULA_ESCAPE.sub("", v) for c, v in values.items()}
                yield number, dict.fromkeys(filter(None, columns)) | unescaped


def _is_repeated_header(values: dict[str, str], columns: list[str | None]) -> bool:
    return all(resolve_column(values.get(column, "")) == column for column in columns if column)
