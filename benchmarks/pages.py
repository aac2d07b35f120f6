"""The measured tables of docs/. Each stands below a comment that names it, `<!-- name -->`."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"
NONE = "-"
Row = Sequence[object]


def line(row: Row) -> str:
    return f"| {' | '.join(map(str, row))} |"


def _table(name: str) -> re.Pattern[str]:
    return re.compile(rf"(?<=<!-- {name} -->\n)(?:.+\n)*")


def read_table(page: Path, name: str) -> list[list[str]]:
    """The header, and then the rows."""
    lines = _table(name).findall(page.read_text())[0].splitlines()
    return [[cell.strip() for cell in text.split("|")[1:-1]] for text in lines if text[:2] == "| "]


def write_table(page: Path, name: str, rows: Iterable[Row]) -> None:
    header, *body = rows
    table = "\n".join([line(header), "|---" * len(header) + "|", *map(line, body), ""])
    page.write_text(_table(name).sub(lambda _: table, page.read_text()))


def update_row(page: Path, name: str, row: Row, keys: int) -> None:
    """Replaces the row that starts with the same `keys` cells, or adds one."""
    rows: dict[tuple[object, ...], Row] = {tuple(old[:keys]): old for old in read_table(page, name)}
    write_table(page, name, (rows | {tuple(row[:keys]): row}).values())
