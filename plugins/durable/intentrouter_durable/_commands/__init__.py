"""`intentrouter durable`."""

import click

from .acting import answer, cancel, prune, recover
from .listing import list_requests, questions
from .show import show


@click.group(commands=[list_requests, show, questions, answer, recover, cancel, prune])
def durable() -> None:
    """Look at, answer, recover and cancel durable requests."""
