"""An executed notebook as a page of HTML that needs no network: formulas become MathML."""

import functools
import html
import re
from contextlib import suppress
from typing import Any
from xml.etree import ElementTree

import nbformat
from latex2mathml.converter import convert
from nbconvert.exporters.html import HTMLExporter
from nbconvert.filters.markdown_mistune import IPythonRenderer, MarkdownWithMath
from pygments.formatters import HtmlFormatter  # type: ignore[import-untyped]

from trace_lib.workbench.notebook import TEMPLATES


def render(notebook: Any, title: str, gallery: str) -> str:
    prose = [cell for cell in notebook.cells if cell.cell_type == "markdown"]
    contents = [(c.id, heading) for c in prose for heading in re.findall("(?m)^## (.+)", c.source)]
    resources = {
        "title": title,
        "gallery": gallery,
        "contents": contents,
        "code_styles": _code_styles(),
    }
    return str(_exporter().from_notebook_node(notebook, resources)[0])


def warm_up() -> None:
    """Render a small page, so that processes forked from this one render theirs quickly."""
    cells: Any = nbformat.v4
    sample = [cells.new_markdown_cell("# *A*\n- $x$ `y`"), cells.new_code_cell("x = 'y'")]
    render(cells.new_notebook(cells=sample), "", "")


class _MathRenderer(IPythonRenderer):
    def inline_math(self, body: str) -> str:
        return _mathml(body, "inline")

    def block_math(self, body: str) -> str:
        return _mathml(body, "block")

    def latex_environment(self, name: str, body: str) -> str:
        return _mathml(rf"\begin{{{name}}}{body}\end{{{name}}}", "block")


def _mathml(source: str, display: str) -> str:
    with suppress(Exception):  # what the converter cannot read is shown as it was typed
        markup = convert(source, display=display)
        ElementTree.fromstring(markup)  # it leaves `<` and `&` in \text{} unescaped
        return str(markup)
    return f"<code>{html.escape(source)}</code>"


def _markdown(source: str, attachments: Any = None) -> str:
    renderer = _MathRenderer(escape=False, exclude_anchor_links=True, attachments=attachments)
    return str(MarkdownWithMath(renderer=renderer).render(source))


@functools.cache
def _exporter() -> Any:
    exporter: Any = HTMLExporter
    return exporter(
        template_name="basic",
        template_file="notebook.html",
        extra_template_paths=[str(TEMPLATES)],
        filters={"markdown2html": _markdown},
        exclude_input_prompt=True,
        exclude_output_prompt=True,
    )


@functools.cache
def _code_styles() -> list[str]:
    styles = (HtmlFormatter(style=name) for name in ("default", "github-dark"))
    return ["\n".join(style.get_token_style_defs(".highlight")) for style in styles]
