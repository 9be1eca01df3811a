"""Tool names as intent names, and the reverse. Each allows characters that the other does not."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from hashlib import sha256

MAX_INTENT_NAME = 200
MAX_TOOL_NAME = 128
MAX_PLAIN_NAME = 64


def tools_by_intent(prefix: str, tools: Iterable[str]) -> dict[str, str]:
    mended = {
        tool: "".join("_" if char in " @*" or not char.isprintable() else char for char in tool)
        for tool in tools
    }
    names = _distinct(mended, MAX_INTENT_NAME - len(prefix) - 1)
    return {f"{prefix}.{name}": tool for name, tool in names.items()}


def tool_names(intents: Iterable[str], *, plain: bool) -> dict[str, str]:
    """Each intent's name as a tool. MCP allows dots, but many models take only plain names."""
    illegal = r"[^A-Za-z0-9_-]" if plain else r"[^A-Za-z0-9._-]"
    mended = {each: re.sub(illegal, "_", each.replace("@", "_v")) for each in intents}
    names = _distinct(mended, MAX_PLAIN_NAME if plain else MAX_TOOL_NAME)
    return {intent: name for name, intent in names.items()}


def _distinct(mended: Mapping[str, str], limit: int) -> dict[str, str]:
    """The originals by their new names. A name that was legal all along never gives way."""
    claims = Counter(mended.values())
    originals = {}
    for original, name in sorted(mended.items()):
        if not 0 < len(name) <= limit or (claims[name] > 1 and name != original):
            digest = sha256(original.encode(errors="backslashreplace")).hexdigest()
            name = f"{name[: limit - 9]}_{digest[:8]}"
        originals[name] = original
    return originals
