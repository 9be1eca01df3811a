"""`intentrouter journal`."""

import click

from .listing import list_requests
from .prune import prune
from .replay import replay
from .show import show


@click.group(commands=[list_requests, show, replay, prune])
def journal() -> None:
    """List, show, replay and prune recorded requests."""
