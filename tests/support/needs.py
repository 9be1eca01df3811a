"""What some tests cannot do without. They skip with the remedy, but fail in CI."""

import os
import shutil
from importlib.util import find_spec

import postgres_server
import pytest


def lacking(reason):
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def need_program(name, package):
    """Its path."""
    remedy = f"{name} is not installed. On Debian: apt-get install {package}"
    return shutil.which(name) or lacking(remedy)


def need_postgres(module, extra):
    """The server, and the driver's `module`, which comes with that extra of a plugin."""
    if postgres_server.programs() is None:
        lacking("The PostgreSQL server is not installed. On Debian: apt-get install postgresql")
    if find_spec(module) is None:
        lacking(f"{module} is not installed: pip install './plugins/{extra}'")


def need_the_text_model():
    from intentrouter_text import Classifier, TextError

    try:
        Classifier({})
    except TextError as error:
        lacking(f"Needs pip install './plugins/text[model]' and one download of its model. {error}")
