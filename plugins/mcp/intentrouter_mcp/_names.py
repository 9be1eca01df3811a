"""Tool names as intent names, which allow fewer characters."""

from collections.abc import Iterable

from intentrouter.plugin_kit.tools import distinct_names

MAX_INTENT_NAME = 200


def tools_by_intent(prefix: str, tools: Iterable[str]) -> dict[str, str]:
    mended = {
        tool: "".join("_" if char in " @*" or not char.isprintable() else char for char in tool)
        for tool in tools
    }
    names = distinct_names(mended, MAX_INTENT_NAME - len(prefix) - 1)
    return {f"{prefix}.{name}": tool for tool, name in names.items()}
