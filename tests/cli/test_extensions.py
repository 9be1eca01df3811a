from pathlib import Path

import pytest

TOOLS = '''
    import click
    from intentrouter import LifecycleError

    print("importing")
    open("imported", "w").close()

    @click.command()
    @click.pass_obj
    def ping(get_router):
        """Ask the router."""
        router = get_router()
        click.echo(f"{router is get_router()} {router.agents['diary'].state}")
        click.echo(router.send("echo", "pong").payload)

    @click.group()
    def tools():
        """Some tools."""

    @tools.group()
    def inner():
        pass

    inner.add_command(ping)

    @tools.command()
    @click.argument("how")
    def end(how):
        if how == "differs":
            raise click.exceptions.Exit(1)
        if how == "returns":
            return 5
        raise {"ours": LifecycleError, "clicks": click.ClickException}[how]("Not \\x1bnow.")

    @click.group()
    @click.pass_obj
    def hasty(get_router):
        get_router()

    hasty.add_command(ping)

    @click.command()
    @click.option("--config")
    def greedy(config):
        pass

    def plain():
        pass

    send = ping
'''


@pytest.fixture(autouse=True)
def kit(install):
    install("kit", TOOLS, commands=["ping", "tools", "hasty"])


@pytest.mark.parametrize("command", ["ping", "tools inner ping"])
def test_a_command_gets_one_unstarted_router_which_is_closed_after_it(shop, command):
    assert shop(*command.split()) == (0, "True initializing\npong\n", "importing\n")
    assert Path("stopped").exists()


def test_a_command_that_wants_no_router_builds_none(cli):
    assert cli("tools", "end", "returns", "--config", "missing.toml").status == 0


def test_a_command_is_imported_only_when_it_is_needed(shop, cli):
    shop("send", "echo")
    assert "Did you mean 'tools'?" in cli("tolls").err
    assert not Path("imported").exists()


@pytest.mark.parametrize("how", ["ours", "clicks"])
def test_a_commands_error_is_shown_as_text_with_status_2(cli, how):
    assert cli("tools", "end", how) == (2, "", "importing\nError: Not \\x1bnow.\n")


def test_a_command_chooses_its_own_status(cli):
    assert cli("tools", "end", "differs").status == 1


def test_an_option_that_comes_after_the_router_was_built_is_refused(shop):
    result = shop("hasty", "ping")
    assert result.status == 2
    assert "--app comes too late" in result.err


@pytest.mark.parametrize(
    ("source", "name", "cause"),
    [
        ("import absent_library", "broken", "No module named 'absent_library'"),
        ("raise SystemExit(0)", "broken", "SystemExit"),
        (TOOLS, "plain", "rotten:plain is a function, not a click.Command"),
        (TOOLS, "greedy", "has its own --config"),
    ],
    ids=["import", "exit", "no-command", "own-option"],
)
def test_a_broken_command_is_reported_and_the_others_work(install, cli, shop, source, name, cause):
    install("rotten", source, commands=[name])
    help, listing, call = cli("--help"), shop("plugins"), cli(name)
    assert (help.status, listing.status, call.status, shop("ping").status) == (0, 0, 2, 0)
    assert "Ask the router." in help.out
    for result in (help, listing, call):
        assert f"The command {name!r} of rotten failed to load" in result.err
        assert cause in result.err


def test_a_taken_name_stays_with_its_owner_and_is_reported(install, cli, shop):
    install("rival", "raise SystemExit", commands=["send", "ping"])
    warnings = cli("--help").err
    assert "'send' of rival is left out: its name is taken by a built-in command" in warnings
    assert "'ping' of rival is left out: its name is taken by kit" in warnings
    assert shop("send", "echo").status == 0
    ping = shop("ping")
    assert "pong" in ping.out
    assert "'ping' of rival is left out" in ping.err
