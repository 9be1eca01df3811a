"""Turning a file's bytes into text, whichever way an editor or a shell saved it."""

from codecs import BOM_UTF16_BE, BOM_UTF16_LE, BOM_UTF32_BE, BOM_UTF32_LE

from .errors import WireError

BOM = "\ufeff"


def sniff_encoding(head: bytes) -> str:
    """The encoding that a file's first four bytes show.

    JSON and TOML begin with an ASCII character, so its zero bytes stand in for a missing BOM.
    """
    if head.startswith((BOM_UTF32_LE, BOM_UTF32_BE, b"\0\0\0")) or head[1:4] == b"\0\0\0":
        raise WireError("The text is UTF-32, or is not text. Save it as UTF-8.", line=1)
    if head.startswith((BOM_UTF16_BE, b"\0")):
        return "utf-16-be"
    if head.startswith(BOM_UTF16_LE) or head[1:2] == b"\0":
        return "utf-16-le"
    return "utf-8"


def decode(data: bytes) -> str:
    """Read UTF-8 or UTF-16, with or without a BOM. Anything else raises `WireError`."""
    encoding = sniff_encoding(data[:4])
    try:
        return data.decode(encoding).removeprefix(BOM)
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding).count("\n") + 1
        raise wrong_encoding(line) from None


def wrong_encoding(line: int) -> WireError:
    return WireError("The text is neither valid UTF-8 nor UTF-16. Save it as UTF-8.", line=line)
