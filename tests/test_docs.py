"""The manual's examples run, and its links lead somewhere.

Each page runs in one namespace and a temporary folder. A block whose first line is a comment with
a file name is also written to that file.
"""

import os
import re
import sys
from pathlib import Path
from unittest import mock

import pytest
from needs import need_the_text_model
from sybil import Sybil
from sybil.parsers.markdown import CodeBlockParser, PythonCodeBlockParser

PROJECT = Path(__file__).parents[1]
PAGES = [PROJECT / "README.md", *sorted(PROJECT.glob("docs/*.md"))]
PAGES += sorted(PROJECT.glob("plugins/*/*.md"))

pytestmark = pytest.mark.whole_project


def page_id(page):
    return page.relative_to(PROJECT).as_posix()


def write_if_named(example):
    if named := re.match(r"# ([\w./-]+\.(py|toml))\n", example.parsed):
        path = Path(named[1])
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(example.parsed, encoding="utf-8")


@pytest.fixture
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    with mock.patch.dict(os.environ):
        yield
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


@pytest.mark.usefixtures("empty_folder")
@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text("utf-8")], ids=page_id
)
def test_every_python_block_runs(page):
    if "from intentrouter_text import" in page.read_text("utf-8"):
        need_the_text_model()
    parsers = [PythonCodeBlockParser(), CodeBlockParser("toml", write_if_named)]
    examples = list(Sybil(parsers).parse(page))

    assert len(examples) >= page.read_text("utf-8").count("```python")
    for example in examples:
        example.namespace["__name__"] = "page"
        write_if_named(example)
        example.evaluate()


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=page_id)
def test_every_link_leads_somewhere(page):
    prose = re.sub(r"(?s)```.*?```|`[^`]*`", "", page.read_text("utf-8"))
    for file, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", prose):
        target = page.parent / file if file else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_readme_lists_every_page():
    readme = (PROJECT / "README.md").read_text("utf-8")

    assert [page for page in PROJECT.glob("docs/*.md") if page_id(page) not in readme] == []
