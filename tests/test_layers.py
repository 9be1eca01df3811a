"""The core's imports run one way, as docs/architecture.md says."""

import ast
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

import intentrouter

PACKAGE = Path(intentrouter.__file__).parent
ROOMS = [
    *("_locks", "_current", "_values", "_logs", "_payloads", "wire", "_matching", "_hooks"),
    *("_hosting", "_dispatch", "_agents", "hookspecs", "_router", "aio", "_contracts", "__init__"),
    *("testing", "_pytest_plugin", "plugin_kit", "_cli", "__main__"),
]
RECORDS = [
    *("_dispatch.request", "_dispatch.attempt", "_dispatch.limits", "_dispatch.cancellation"),
    *("_dispatch.follow_ups", "_hosting.registration", "_hosting.runtime", "_hosting.in_flight"),
]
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


def parsed(module):
    return ast.parse(MODULES[module].read_text(encoding="utf-8"))


def imports(module):
    """The modules of the core that this one imports: anywhere in it, and for types too."""
    named = (name for node in ast.walk(parsed(module)) for name in named_by(node, module))
    return {name for name in named if name in MODULES}


def room(module):
    return module.split(".")[1]


def test_no_room_imports_one_that_comes_after_it():
    upward = [
        (module, imported)
        for module in MODULES
        for imported in imports(module)
        if ROOMS.index(room(imported)) > ROOMS.index(room(module))
    ]

    assert upward == []


def test_the_only_circle_of_imports_is_that_of_request_and_attempt():
    graph = {module: imports(module) for module in MODULES}
    graph["intentrouter._dispatch.request"].remove("intentrouter._dispatch.attempt")

    assert len(list(TopologicalSorter(graph).static_order())) == len(MODULES)


def test_the_library_imports_its_own_modules_at_the_top():
    """A child that is forked while another thread is inside an import would hang on it.

    A contract imports `aio` when it decorates an async function, which no request does.
    """
    late = [
        (module, name)
        for module in MODULES
        if room(module) not in ("_contracts", "plugin_kit", "_cli", "__main__")
        for function in ast.walk(parsed(module))
        if isinstance(function, ast.FunctionDef | ast.AsyncFunctionDef)
        for node in ast.walk(function)
        for name in named_by(node, module)
        if not name.startswith("pydantic")  # whoever gave us a model has imported that
        and name != "importlib.metadata"  # for loading plugins, which no request does
    ]

    assert late == []


def written_fields(module):
    """Each attribute that is assigned or deleted, or has an item assigned, and whose it is."""
    for node in ast.walk(parsed(module)):
        if isinstance(getattr(node, "ctx", None), ast.Store | ast.Del):
            target = node.value if isinstance(node, ast.Subscript) else node
            if isinstance(target, ast.Attribute):
                yield ast.unparse(target.value), target.attr


@pytest.mark.parametrize("owner", RECORDS)
def test_a_records_fields_are_written_only_in_its_own_file(owner):
    owner = f"intentrouter.{owner}"
    fields = {field for _, field in written_fields(owner)}
    strangers = [
        (module, f"{whose}.{field}")
        for module in MODULES.keys() - {owner}
        if room(module) in ("_hosting", "_dispatch", "_agents", "_router", "aio", "testing")
        for whose, field in written_fields(module)
        if field in fields and whose != "self" and ("self", field) not in written_fields(module)
    ]

    assert fields
    assert strangers == []
