"""`intentrouter text`."""

import click

from .evaluate import evaluate
from .trying import try_text


@click.group(commands=[try_text, evaluate])
def text() -> None:
    """Try and measure the matching of free text."""
