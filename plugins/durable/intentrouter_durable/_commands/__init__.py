"""`intentrouter durable`."""

import click

from .listing import list_requests, questions
from .sending import answer, signal, start
from .show import show
from .upkeep import cancel, prune, recover


@click.group(
    commands=[list_requests, show, questions, answer, signal, start, recover, cancel, prune]
)
def durable() -> None:
    """Look at, start, answer, recover and cancel durable requests."""
