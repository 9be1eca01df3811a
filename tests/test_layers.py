"""The core's imports run one way, as docs/architecture.md says."""

import ast
import os
import subprocess
import sys
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

import intentrouter

PACKAGE = Path(intentrouter.__file__).parent
LAYERS = ["_values", "_payloads", "_matching"]
MODULES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts): path
    for path in PACKAGE.rglob("*.py")
}


def named_by(node, module):
    """The modules that a statement in `module` imports. Ours are named as in MODULES."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        base = resolve_name("." * node.level + (node.module or ""), module.rpartition(".")[0])
        for alias in node.names:
            choices = f"{base}.{alias.name}", base, f"{base}.__init__"
            yield next((each for each in choices if each in MODULES), base)


def imports(module, *, for_typing_too):
    """The modules of the core that this one imports."""
    tree = ast.parse(MODULES[module].read_text(encoding="utf-8"))
    for node in ast.walk(tree) if for_typing_too else tree.body:
        if isinstance(node, ast.ImportFrom) and node.level:
            yield from named_by(node, module)


def folder(module):
    return module.split(".")[1]


def test_no_layer_imports_one_above_it_even_for_typing():
    upward = [
        (module, imported)
        for module in MODULES
        if folder(module) in LAYERS
        for imported in imports(module, for_typing_too=True)
        if folder(imported) in [*LAYERS[LAYERS.index(folder(module)) + 1 :], "_router", "aio"]
    ]

    assert upward == []


def test_no_modules_import_each_other_in_a_circle():
    graph = {module: set(imports(module, for_typing_too=False)) for module in MODULES}

    assert len(list(TopologicalSorter(graph).static_order())) == len(MODULES)


def imported_in_functions(module):
    tree = ast.parse(MODULES[module].read_text(encoding="utf-8"))
    functions = [each for each in ast.walk(tree) if isinstance(each, ast.FunctionDef)]
    for node in (each for function in functions for each in ast.walk(function)):
        yield from named_by(node, module)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_every_import_that_is_put_off_is_done_before_a_fork_beside_a_thread():
    library = [each for each in MODULES if folder(each) not in ("_cli", "__main__")]
    late = {name for module in library for name in imported_in_functions(module)}
    ours = sorted(name for name in late if not name.startswith("pydantic"))  # that is the host's
    script = f"""
import os, sys, threading, intentrouter

threading.Thread(target=threading.Event().wait, daemon=True).start()
if os.fork() == 0:
    os._exit(0)
os.wait()
print([name for name in {ours} if name not in sys.modules])
"""

    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", script]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True)

    assert "intentrouter._router.stream" in ours
    assert (done.stdout, done.stderr) == ("[]\n", "")
