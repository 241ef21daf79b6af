"""Write Markdown and CSV, keeping users' names as text."""

import codecs
import csv
import math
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


def figure(value: float, beside: float = 0) -> str:
    """Four significant digits in any units, or as many decimals as a larger figure beside it gets."""
    if math.isnan(value):
        return "n/a"
    size = max(abs(value), abs(beside))
    decimals = max(0, 3 - math.floor(math.log10(size))) if size else 0
    return f"{value:.3e}" if decimals > 9 else f"{value:z.{decimals}f}"


def interval(value: float, ends: tuple[float, float] | None) -> str:
    size = max(map(abs, (value, *(ends or ()))))
    return figure(value, size) + (f" ({figure(ends[0], size)} to {figure(ends[1], size)})" if ends else "")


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
