"""Reading a router's configuration from a TOML file."""

import os
import re
import tomllib
from typing import Any

from .._values.decoding import decode, hidden_cause
from .._values.errors import ConfigError, WireError
from .._values.text import printable
from .config import Config, parse_config


def read_config(path: str | os.PathLike[str]) -> Config:
    name = printable(os.fspath(path))
    try:
        with open(path, "rb") as file:
            config = parse_config(_parse_toml(decode(file.read())))
    except OSError as error:
        raise ConfigError(f"Cannot read {name}: {error.strerror}.") from error
    except RecursionError:
        raise ConfigError(f"{name}: it is nested too deeply.") from None
    except (ConfigError, WireError, ValueError) as error:
        raise ConfigError(f"{name}: {printable(str(error))}") from None
    return config._replace(base_dir=os.path.dirname(os.path.abspath(path)))


def _parse_toml(text: str) -> dict[str, Any]:
    try:
        # With a final newline, a fault on the last line is reported with its number.
        return tomllib.loads(text + "\n")
    except tomllib.TOMLDecodeError as error:
        if place := re.search(r"\(at line (\d+), column (\d+)\)$", str(error)):
            line = text.split("\n")[int(place[1]) - 1]
            if advice := _toml_advice(line[int(place[2]) - 1 :]):
                raise ConfigError(f"{error}. {advice}") from None
        raise


def _toml_advice(rest_of_line: str) -> str | None:
    if "\r" in rest_of_line.rstrip("\r"):
        return "Its lines end in a bare carriage return. Save it with LF or CRLF."
    return hidden_cause(rest_of_line)
