import importlib
import sys
import textwrap

import pytest

from intentrouter import LifecycleError, PluginError, Router, agent, hookimpl

SOUND = """
    @hookimpl
    def intentrouter_agents(config):
        return [agent("{0}", name="{0}")(lambda env: dict(config))]
"""
HALF_WAY = """
    @hookimpl
    def intentrouter_agents():
        return [agent("half", name="half")(lambda env: 1)]

    @hookimpl
    def intentrouter_admit():
        raise RuntimeError("still here")

    @hookimpl
    def intentrouter_setup(router):
        router.register(agent("more", name="more")(lambda env: 1))
        raise OSError("no database")
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Installs a distribution with a real entry point. `install.names` lists the plugins."""
    monkeypatch.syspath_prepend(tmp_path)
    modules = []

    def install(name, source, distribution=None):
        module = distribution or f"dist_{name}"
        header = "from intentrouter import *\n"
        (tmp_path / f"{module}.py").write_text(header + textwrap.dedent(source))
        info = tmp_path / f"{module}-2.5.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {module}\nVersion: 2.5\n")
        (info / "entry_points.txt").write_text(f"[intentrouter]\n{name} = {module}\n")
        importlib.invalidate_caches()
        modules.append(module)
        install.names.append(name)

    install.names = []
    yield install
    for module in modules:
        sys.modules.pop(module, None)


def test_nothing_loads_until_asked_and_loading_twice_is_harmless(install, make_router):
    install("greeter", SOUND.format("hello"))
    router = make_router(config={"plugins": {"greeter": {"tone": "warm"}}})
    assert "dist_greeter" not in sys.modules

    (report,) = [each for each in router.load_plugins() if each.name == "greeter"]

    assert (report.distribution, report.version) == ("dist_greeter", "2.5")
    assert (report.agents, report.error) == (("hello",), None)
    assert router.load_plugins(["greeter"]) == [report]
    assert router.add_plugin(sys.modules["dist_greeter"]) == report
    assert router.send("hello").payload == {"tone": "warm"}
    assert "hello" not in make_router().agents


@pytest.mark.parametrize("started", [False, True])
def test_the_sound_plugins_load_and_nothing_is_half_registered(install, make_router, started):
    install("d_sound", SOUND.format("last"))
    install("c_half", HALF_WAY)
    install("b_broken", "import a_module_that_is_missing")
    install("a_sound", SOUND.format("first"))
    router = make_router(strict=False)
    if started:
        router.start()

    reports = router.load_plugins(install.names)

    assert [(each.name, each.agents, each.error) for each in reports] == [
        ("a_sound", ("first",), None),
        ("b_broken", (), "ModuleNotFoundError: No module named 'a_module_that_is_missing'"),
        ("c_half", (), "OSError: no database"),
        ("d_sound", ("last",), None),
    ]
    assert list(router.agents) == ["first", "last"]
    assert router.send("first").ok
    assert router.send("half").error.code == "CAPABILITY_NOT_FOUND"
    assert [problem.kind for problem in router.check()] == ["broken_plugin"] * 2


@pytest.mark.parametrize(
    ("source", "says"),
    [
        ("def broken(:", "SyntaxError"),
        ("raise SystemExit(3)", "SystemExit"),
        ("x = 1", "implements no hook"),
        ("@hookimpl\ndef intentrouter_agent(): ...", "Did you mean 'intentrouter_agents'"),
        ("@hookimpl\ndef intentrouter_admit(env): ...", "env"),
        ("@hookimpl\ndef intentrouter_admit(*, envlope): ...", "Did you mean 'envelope'"),
        ("def intentrouter_admit(envelope): ...", "Put @hookimpl on it"),
        ("@hookimpl\nasync def intentrouter_admit(): ...", "`async def`"),
        ("@hookimpl\ndef intentrouter_route(): yield", "wrapper=True"),
        ("@hookimpl(hookwrapper=True)\ndef intentrouter_route(): yield", "Use wrapper=True"),
        ("@hookimpl(wrapper=True)\ndef intentrouter_admit(): yield", "cannot be a wrapper"),
        ("@hookimpl\ndef intentrouter_agents(): return 3", "must return a list"),
        (SOUND.format("taken"), "Two agents are named 'taken'"),
    ],
)
def test_a_bad_plugin_is_reported_or_on_a_strict_router_raised(install, make_router, source, says):
    install("bad", source)
    taken = agent("taken", name="taken")(lambda env: "the host's")
    router = make_router(taken, strict=False)

    (report,) = router.load_plugins(["bad"])

    assert says in report.error
    assert router.send("taken").payload == "the host's"
    with pytest.raises(PluginError, match="Plugin 'bad' failed to load"):
        make_router(taken).load_plugins(["bad"])


def test_a_second_entry_point_of_one_name_is_reported(install, make_router):
    install("twin", SOUND.format("from_b"), distribution="twin_b")
    install("twin", SOUND.format("from_a"), distribution="twin_a")

    first, second = make_router(strict=False).load_plugins(["twin"])

    assert (first.agents, second.distribution) == (("from_a",), "twin_b")
    assert "taken by twin_a" in second.error


def test_only_and_exclude_pick_the_plugins(install, make_router):
    install("alpha", SOUND.format("a"))
    install("beta", SOUND.format("b"))
    router = make_router()

    assert [each.name for each in router.load_plugins(install.names, ["alpha"])] == ["beta"]
    with pytest.raises(PluginError, match="Did you mean 'alpha'"):
        router.load_plugins(only=["alpah"])
    with pytest.raises(TypeError, match="not a string"):
        router.load_plugins(only="alpha")


class Worker:
    def __init__(self):
        self.events = []

    @property
    def fragile(self):
        raise AssertionError("a property is no hook")

    @hookimpl
    def intentrouter_routed(self):
        self.events.append("routed")

    @hookimpl
    def intentrouter_shutdown(self):
        self.events.append("shutdown")


class Store:
    load = save = delete = staticmethod(lambda *_: None)


class Outer:
    def __init__(self, worker, then=lambda: None):
        self.worker, self.then = worker, then

    @hookimpl
    def intentrouter_setup(self, router):
        router.add_plugin(self.worker)
        router.checkpoints = Store()
        self.then()


def test_a_plugin_can_add_its_working_object(make_router):
    worker = Worker()
    router = make_router(plugins=[Outer(worker)])

    router.send("anything")

    assert worker.events == ["routed"]
    assert isinstance(router.checkpoints, Store)


def test_what_a_failed_plugin_added_is_shut_down_and_taken_back(make_router):
    worker = Worker()
    router = make_router(plugins=[Outer(worker, then=lambda: 1 / 0)], strict=False)

    router.send("anything")

    assert worker.events == ["shutdown"]
    assert not isinstance(router.checkpoints, Store)


def test_a_plugin_fails_with_the_object_that_it_adds(make_router):
    assert "is a class" in make_router(strict=False).add_plugin(Outer(Worker)).error


def test_a_class_in_place_of_an_instance_is_a_wrong_call():
    with pytest.raises(TypeError, match=r"Worker\(\)"):
        Router(plugins=[Worker])


def test_a_closed_router_takes_no_plugin():
    router = Router()
    router.close()

    with pytest.raises(LifecycleError, match="closed"):
        router.add_plugin(Worker())
