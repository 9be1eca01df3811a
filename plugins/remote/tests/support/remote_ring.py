"""The Celery app of a worker that has one of `ping` and `pong`, and a peer for all else."""

import os

import remote_specimens as specimens
from celery import Celery

from intentrouter import Router
from intentrouter_remote import celery_agents, serve_celery

app = Celery(broker=os.environ["RIG_BROKER"])


def make_router():
    own, other = os.environ["RIG_RING"].split()
    elsewhere = [getattr(specimens, other).definition, specimens.doer.definition]
    proxies = celery_agents(app, queue=other, definitions=elsewhere)
    return Router([getattr(specimens, own), *proxies], max_depth=10)


serve_celery(app, make_router)
