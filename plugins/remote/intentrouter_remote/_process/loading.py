"""Finding what a `ProcessAgent` names. The parent and its children do it alike."""

from typing import TYPE_CHECKING, Any

from intentrouter import AgentDefinition, AgentProtocol

from .. import _arguments as arguments

if TYPE_CHECKING:
    from cattrs import Converter

importing_in_child = False


def load_blueprint(target: str) -> Any:
    """The agent. If its class has the definition, that class, so that nothing is built."""
    found = arguments.imported("The agent", target)
    has_definition = isinstance(getattr(found, "definition", None), AgentDefinition)
    return found if has_definition else load_agent(target)


def saves_state(blueprint: object) -> bool:
    """Has the agent, or its class, an `on_pause` of its own?"""
    hook = getattr(blueprint, "on_pause", None)
    # By its module, since naming `aio.BaseAgent` would make every child import asyncio.
    return hook is not None and not str(getattr(hook, "__module__", "")).startswith("intentrouter.")


def one_checkpoint(name: str, workers: int) -> str:
    return (
        f"Agent {name!r} saves a checkpoint, and each of its workers={workers} would overwrite the "
        "others'. Use workers=1, or keep its state in a database that the workers share."
    )


def load_agent(target: str) -> AgentProtocol:
    found = arguments.imported("The agent", target)
    if isinstance(found, type) or (callable(found) and not hasattr(found, "definition")):
        try:
            found = found()
        except TypeError as error:
            raise TypeError(f"{_not_an_agent(target)} Calling it raised: {error}") from error
    if not (isinstance(found, AgentProtocol) and isinstance(found.definition, AgentDefinition)):
        raise TypeError(_not_an_agent(target))
    return found


def load_converter(target: str | None) -> "Converter | None":
    return None if target is None else arguments.converter(repr(target), built("converter", target))


def built(what: str, target: str | None) -> Any:
    """The value that `target` names, or what the function of that name returns."""
    found = None if target is None else arguments.imported(what, target)
    return found() if callable(found) else found


def _not_an_agent(target: str) -> str:
    return (
        f"{target!r} is not an agent. Name one, or a class or function that makes one "
        "without arguments."
    )
