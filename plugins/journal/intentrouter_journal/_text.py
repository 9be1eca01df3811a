"""Other people's text, made safe to store and to show."""


def printable(text: str) -> str:
    """Escape what could move a cursor, forge a line, reorder text or fail to encode."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def fold(key: str) -> str:
    """Make `apiKey`, `api_key` and `API-KEY` one key."""
    return key.replace("_", "").replace("-", "").lower()
