import os

from celery import Celery
from durable_desk import make_router

from intentrouter_remote import serve_celery

app = Celery(broker=os.environ["DESK_BROKER"])
serve_celery(app, make_router)
