"""Write Markdown and CSV, keeping users' names as text."""

import codecs
import csv
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from benchmark import UserError

SIGNATURE = "<!-- Written by python -m benchmark, which will write it again. -->"


def require_ours(path: Path, start: str) -> None:
    if path.exists() and not path.read_bytes().removeprefix(codecs.BOM_UTF8).startswith(start.encode()):
        raise UserError(f"{path} was not written by this command, so it is left alone: move it and try again")


def write_page(path: Path, blocks: list[str]) -> None:
    require_ours(path, SIGNATURE)
    path.write_text("\n\n".join([SIGNATURE, *blocks]) + "\n", encoding="utf-8")


def escape(text: object) -> str:
    """An underscore inside a word means nothing in Markdown, and is left readable."""
    return re.sub(r"[\\`*\[\]<>|#&~$!]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(str(text).split()))


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [map(escape, header), ["---"] * len(header), *(map(escape, row) for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    def as_text(cell: object) -> object:
        """A spreadsheet would run a cell that starts like a formula."""
        return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell

    require_ours(path, ",".join(header[:3]))
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, lineterminator="\n").writerows(map(as_text, row) for row in (header, *rows))
