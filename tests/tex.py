"""Compiling exported tables with a real TeX."""

import re
import shutil
import subprocess

import pytest


def _has(file):
    found = shutil.which("kpsewhich") and subprocess.run(["kpsewhich", file], capture_output=True)
    return bool(found and found.stdout)


def tex_complaints(tables, folder, options="10pt"):
    """Compile these .tex files in an `article`, as their first lines say, into `folder`.

    Returns the log's lines on errors, overfull boxes, floats taller than the page and missing
    characters. Skips the test where there is no TeX that could do it.
    """
    japanese = any("luatexja" in path.read_text("utf-8").partition("\n")[0] for path in tables)
    engine, packages = ("lualatex", ["luatexja"]) if japanese else ("pdflatex", [])
    packages.append("booktabs")
    if not shutil.which(engine) or not all(_has(f"{name}.sty") for name in packages):
        pytest.skip(f"needs {engine}, with {' and '.join(packages)}")
    lines = [
        rf"\documentclass[{options}]{{article}}\usepackage{{{','.join(packages)}}}",
        r"\begin{document}",
        *(path.read_text("utf-8") + r"\clearpage" for path in tables),
        r"\end{document}",
    ]
    (folder / "article.tex").write_text("\n".join(lines), "utf-8")
    command = [engine, "-interaction=nonstopmode", "-no-shell-escape", "article.tex"]
    subprocess.run(command, cwd=folder, capture_output=True, stdin=subprocess.DEVNULL)
    log = (folder / "article.log").read_text("utf-8", "replace")
    assert "Output written on article.pdf" in log, log[-2000:]
    return re.findall(r"^(?:! |Overfull|Missing character|.*Float too large).*", log, re.MULTILINE)
