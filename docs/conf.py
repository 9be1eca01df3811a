"""Makes a site of the pages where they are, in the order of the README's tables."""

import re
from importlib import import_module

from sphinx.application import Sphinx

project = html_title = "intentrouter"
root_doc = "README"
include_patterns = ["README.md", "docs/*.md", "plugins/*/*.md", "plugins/*/docs/*.md"]
exclude_patterns = [".*", "build"]
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinxcontrib.mermaid"]
html_theme = "furo"
html_show_copyright = False
default_role = "code"
myst_heading_anchors = 4
myst_fence_as_directive = ["mermaid"]
autodoc_default_options = {
    "members": True,
    "undoc-members": True,
    "inherited-members": "object, str, BaseException, Generic",
}
python_maximum_signature_line_length = 90


def add_contents(app: Sphinx, page: str, source: list[str]) -> None:
    if page != root_doc:
        return
    tables = source[0].partition("## Manual")[2]
    for heading, rows in re.findall(r"^\| (\w+) \|.*\n((?:\|.*\n)+)", tables, re.MULTILINE):
        links = re.findall(r"^\| \[(.*?)\]\((.*?)\.md\)", rows, re.MULTILINE)
        entries = "".join(f"{title} <{target}>\n" for title, target in links)
        source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {heading}\n\n{entries}```\n"


def load_public_names(app: Sphinx, page: str, source: list[str]) -> None:
    """A plugin imports most of them on first use, and autodoc would leave those out."""
    for module in map(import_module, re.findall(r"automodule:: (intentrouter_\S+)", source[0])):
        vars(module).update({name: getattr(module, name) for name in module.__all__})


def setup(app: Sphinx) -> None:
    app.connect("source-read", load_public_names)
    app.connect("source-read", add_contents)
