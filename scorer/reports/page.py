"""A document of sections, as one self-contained HTML page or as a folder of tables and figures."""

import logging
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pairscore import __version__
from pairscore.errors import PairscoreError
from pairscore.files import atomic_write
from pairscore.reports.figures import FIGURE_FORMATS, Figure
from pairscore.reports.latex import engine_needed
from pairscore.reports.tables import Table, escape_markdown

TABLE_FORMATS = ("md", "csv", "tex")
_KANA = re.compile("[\u3040-\u30ff\uff66-\uff9f]")


@dataclass(frozen=True)
class HeatLine:
    """One sentence as (text, surprisal in bits or None) units."""

    label: str
    units: Sequence[tuple[str, float | None]]
    context: str = ""


@dataclass(frozen=True)
class HeatMap:
    """An item's sentences, shaded from 0 bits up to `ceiling`."""

    title: str
    lines: Sequence[HeatLine]
    ceiling: float = 20.0


@dataclass(frozen=True)
class Section:
    """A heading and its blocks. A string is a paragraph of plain text."""

    title: str
    blocks: Sequence[str | Table | Figure | HeatMap]


def render_page(title: str, sections: Sequence[Section]) -> str:
    """Make HTML that loads nothing and runs no script. All text is escaped."""
    import jinja2

    source = (Path(__file__).parent / "templates" / "page.html").read_text("utf-8")
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["kind"] = lambda block: type(block).__name__
    # Without the language, browsers may draw kanji in their Chinese forms.
    environment.tests["japanese"] = lambda text: bool(_KANA.search(str(text)))
    return environment.from_string(source).render(
        title=title, sections=sections, version=__version__
    )


def write_page(path: str | Path, title: str, sections: Sequence[Section]) -> None:
    """Write the page, replacing any file of that name."""
    write_file(Path(path), render_page(title, sections).encode())


def check_targets(targets: Sequence[Path], inputs: Sequence[object], overwrite: bool) -> None:
    """Refuse to write over a folder or an input, and over any file unless `overwrite`."""
    sources = [Path(source) for source in inputs if isinstance(source, str | Path)]
    for target in filter(os.path.exists, targets):
        if target.is_dir():
            raise PairscoreError(f"{target} is a folder")
        if any(source.exists() and target.samefile(source) for source in sources):
            raise PairscoreError(f"{target} is an input, and would be overwritten")
        if not overwrite:
            raise PairscoreError(f"{target} exists; add --overwrite to replace it")


def write_file(path: Path, content: bytes) -> None:
    """Write all of a file or none of it."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(path) as file:
            file.write(content)
    except OSError as error:
        raise PairscoreError(f"cannot write {path}: {error.strerror}") from error


def exported_files(
    sections: Sequence[Section], formats: Sequence[str] = TABLE_FORMATS + FIGURE_FORMATS
) -> dict[str, tuple[Table | Figure, str]]:
    """Name a file for each table and figure, in each of the formats that suits it."""
    files: dict[str, tuple[Table | Figure, str]] = {}
    for block in (block for section in sections for block in section.blocks):
        if not isinstance(block, Table | Figure):
            continue
        suited = TABLE_FORMATS if isinstance(block, Table) else FIGURE_FORMATS
        stem = re.sub(r"[^\w+-]+", "-", block.name).strip("-")[:60] or "untitled"
        for form in (form for form in formats if form in suited):
            name, copy = f"{stem}.{form}", 1
            while name.casefold() in map(str.casefold, files):
                copy += 1
                name = f"{stem}-{copy}.{form}"
            files[name] = block, form
    return files


def export(
    folder: str | Path,
    sections: Sequence[Section],
    formats: Sequence[str] = TABLE_FORMATS + FIGURE_FORMATS,
    *,
    plain_csv: bool = False,
) -> list[Path]:
    """Write each table and figure as NAME.FORMAT in `folder`, replacing files of those names."""
    files, latex = exported_files(sections, formats), []
    for name, (block, form) in files.items():
        if isinstance(block, Table):
            content = block.render(form, plain_csv).encode()
        else:
            content = block.render(form)
        write_file(Path(folder, name), content)
        if form == "tex":
            latex.append(content.decode())
    mention_engine("".join(latex))
    return [Path(folder, name) for name in files]


def mention_engine(latex: str) -> None:
    """Give a notice if pdfLaTeX cannot print these tables."""
    if engine := engine_needed(latex):
        logging.getLogger("pairscore").warning("Some LaTeX tables need %s.", engine)


def render_markdown(title: str, sections: Sequence[Section]) -> str:
    """Write the paragraphs and tables as one document, which links to `export`'s SVG files."""
    images = iter(exported_files(sections, ["svg"]))
    parts = [f"# {escape_markdown(title)}"]
    for section in sections:
        parts.append(f"## {escape_markdown(section.title)}")
        for block in section.blocks:
            if isinstance(block, str):
                parts.append(escape_markdown(block))
            elif isinstance(block, Table):
                parts.append(block.render("md").rstrip())
            elif isinstance(block, Figure):
                parts.append(f"**{escape_markdown(block.title)}**\n\n![]({next(images)})")
                parts.append(escape_markdown(block.note))
    return "\n\n".join(filter(None, parts)) + "\n"
