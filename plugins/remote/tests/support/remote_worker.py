"""The Celery app of the tests' workers."""

import json
import os

from celery import Celery
from remote_specimens import make_router

from intentrouter_remote import serve_celery

app = Celery(broker=os.environ["RIG_BROKER"], backend=os.environ["RIG_BROKER"])
app.conf.update(task_acks_late=True, task_reject_on_worker_lost=True)  # as many hosts have it
app.conf.update(json.loads(os.environ.get("RIG_SETTINGS", "{}")))
serve_celery(app, make_router)


@app.task(name="echo")
def echo(value):
    """The benchmark's yardstick."""
    return value
