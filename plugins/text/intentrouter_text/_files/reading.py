"""From a file's bytes to its rows, or to a message that names the file and the cause."""

import csv
import json
import tomllib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from intentrouter.plugin_kit import printable

from .._errors import TextError
from .documents import read_json, read_json_lines, read_toml, read_yaml
from .rows import Labelled
from .sheets import read_sheet

MAX_BYTES = 16 * 1024 * 1024
MAX_YAML_BYTES = 1024 * 1024  # it takes some seconds to read that much

_READERS: Mapping[str, Callable[[str], Iterable[Labelled]]] = {
    ".jsonl": read_json_lines,
    ".ndjson": read_json_lines,
    ".csv": read_sheet,
    ".tsv": read_sheet,
    ".toml": read_toml,
    ".json": read_json,
    ".yml": read_yaml,
    ".yaml": read_yaml,
}


def read_labelled(path: Path) -> list[Labelled]:
    """Raises `TextError`, which names the file and the cause."""
    name = printable(str(path))
    try:
        with path.open("rb") as file:
            return parse_labelled(file.read(MAX_BYTES + 1), path.suffix)
    except OSError as error:
        raise TextError(f"Cannot read {name}: {error.strerror}.") from error
    except TextError as error:
        raise TextError(f"{name}: {error}") from None


def parse_labelled(data: bytes, suffix: str) -> list[Labelled]:
    read = _READERS.get(suffix.lower())
    if read is None:
        raise TextError(f"The name must end in one of {', '.join(_READERS)}, to tell the format.")
    if len(data) > (limit := MAX_YAML_BYTES if read is read_yaml else MAX_BYTES):
        raise TextError(f"It is larger than {limit >> 20} MiB. Use a sample of it.")
    try:
        content = data.decode(json.detect_encoding(data))
        rows = list(read(content)) if content.strip() else []
    except UnicodeDecodeError:
        raise TextError("It is neither UTF-8 nor UTF-16. Save it as UTF-8.") from None
    except RecursionError:
        raise TextError("It is nested too deeply.") from None
    except (json.JSONDecodeError, tomllib.TOMLDecodeError) as error:
        raise TextError(f"It is not valid {suffix[1:].upper()}. {printable(str(error))}.") from None
    except (TypeError, ValueError, csv.Error) as error:
        raise TextError(printable(str(error))) from None
    if not rows:
        raise TextError("It has no texts.")
    return rows
