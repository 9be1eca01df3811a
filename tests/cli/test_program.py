import subprocess
import sys
from importlib.metadata import version

import pytest

BUILT_IN = ["send", "route", "agents", "plugins", "explain", "check", "graph", "new"]


def test_the_version_is_the_distributions(cli):
    assert cli("--version") == (0, f"intentrouter {version('intentrouter')}\n", "")


def test_help_lists_every_command(cli):
    listing = cli("--help").out.partition("Commands:\n")[2].partition("\n\n")[0]
    assert [line.split()[0] for line in listing.splitlines()] == BUILT_IN
    assert "..." not in listing


def test_no_command_shows_the_help_as_a_wrong_call(cli):
    result = cli()
    assert result.status == 2
    assert "Commands:" in result.err


def test_without_the_extra_the_command_says_how_to_get_it():
    script = (
        "import sys; sys.modules['click'] = sys.modules['rich'] = None\n"
        "from intentrouter.__main__ import main; sys.exit(main())"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "")
    assert "needs click and rich" in done.stderr
    assert done.stderr.endswith('[cli]"\n')


@pytest.mark.parametrize(
    ("command", "status", "nearest"),
    [
        ("sned", 2, "send"),
        ("send ecko --app shop:make", 1, "echo"),
        ("send echo --target-agent ecko --app shop:make", 1, "echo"),
        ("send echo --strategy falback", 2, "fallback"),
        ("explain signpu --app shop:make", 1, "signup"),
        ("explain signup --target-agent sigup --app shop:make", 1, "signup"),
        ("agents --app shpo:make", 2, "shop"),
        ("agents --app shop:mkae", 2, "make"),
        ("agents --config key.toml", 2, "max_depth"),
        ("agents --config strategy.toml", 2, "broadcast"),
        ("agents --config plugin.toml", 2, "repobot"),
        ("check --config agent.toml", 1, "triage"),
    ],
)
def test_a_misspelling_is_answered_with_the_nearest(cli, write, command, status, nearest):
    write("key.toml", "[router]\nmax_dept = 3")
    write("strategy.toml", '[routes.a]\nstrategy = "braodcast"')
    write("plugin.toml", '[router]\nplugins = ["repobto"]')
    write("agent.toml", '[router]\nplugins = ["repobot"]\n[agents.traige]\nenabled = false')
    result = cli(*command.split())
    assert f"Did you mean {nearest!r}" in result.out + result.err
    assert result.status == status


def served(result):
    return {each["name"] for each in result.json}


def test_the_router_comes_from_the_option_the_default_file_or_the_installed_plugins(cli, write):
    assert "triage" in served(cli("agents", "--json"))
    write("intentrouter.toml", "[router]\nplugins = []")
    assert served(cli("agents", "--json")) == set()
    write("other.toml", '[router]\nplugins = ["repobot"]\n[agents.triage]\nenabled = false')
    configured = served(cli("agents", "--json", "--config", "other.toml"))
    assert {"triage", "acknowledge"} & configured == {"acknowledge"}
    assert {"triage", "echo"} & served(cli("agents", "--json", "--app", "shop:make")) == {"echo"}


def test_an_app_can_be_a_router_deep_in_a_package(cli, write):
    write("store/__init__.py", "")
    write("store/web.py", "import shop\nclass app:\n    router = shop.make()")
    assert "echo" in served(cli("agents", "--json", "--app", "store.web:app.router"))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--app shop:make --config a.toml", "Give one of them"),
        ("--config missing.toml", "Cannot read missing.toml"),
        ("--config shop.py", "shop.py: "),
        ("--app shop", "as in shop:router"),
        ("--app src/shop.py:make", "as in src.shop:make"),
        ("--app shop:echo", "shop:echo takes arguments"),
        ("--app odd:number", "odd:number is int"),
        ("--app odd:nothing", "What odd:nothing returns is None"),
        ("--app odd:later", "odd:later is async"),
        ("--app odd:fail", "ZeroDivisionError: division by zero (odd.py, line 4)"),
        ("--app needy:router", "No module named 'absent_library' (needy.py, line 1)"),
        ("--app garbled:router", "garbled.py, line 1"),
    ],
)
def test_a_router_that_cannot_be_had_is_explained_without_a_traceback(cli, write, options, cause):
    write("odd.py", "number = 1\ndef nothing(): pass\nasync def later(): pass\ndef fail(): 1 / 0")
    write("needy.py", "import absent_library")
    write("garbled.py", "def")
    result = cli("agents", *options.split())
    assert (result.status, result.out) == (2, "")
    assert cause in result.err.splitlines()[0]
    assert "Traceback" not in result.err


def test_without_strict_a_broken_plugin_is_one_line_of_warning(install, process, write):
    install("cracked", "\nx = 1\nraise OSError('no\\nlicence')", plugin="cracked")
    write("intentrouter.toml", '[router]\nstrict = false\nplugins = ["cracked", "repobot"]')
    result = process("send", "github.ping")
    assert result.status == 0
    assert result.err == (
        "Warning: Plugin 'cracked' failed to load: OSError: no\\nlicence "
        "(site-cracked/cracked.py, line 2)\n"
    )


def test_json_is_alone_on_stdout_whoever_else_prints(install, process, write):
    source = """
        import atexit, os, sys
        from intentrouter import agent, hookimpl

        print("importing")
        atexit.register(print, "exiting")

        @agent("chat")
        def chatter(env):
            print("printing")
            print("bypassing", file=sys.__stdout__)
            os.system("echo spawning")

        @hookimpl
        def intentrouter_agents():
            return [chatter]

        @hookimpl
        def intentrouter_shutdown():
            print("closing")
    """
    install("chatty", source, plugin="chatty")
    write("intentrouter.toml", '[router]\nplugins = ["chatty"]')
    result = process("route", "--json", "-", stdin='{"intent": "chat"}')
    assert result.json["status"] == "success"
    assert sorted(result.err.split()) == sorted(
        ["importing", "printing", "bypassing", "spawning", "closing", "exiting"]
    )
