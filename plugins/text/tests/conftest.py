from contextlib import ExitStack

import pytest
from needs import need_the_text_model

from intentrouter import Router
from intentrouter_text import TextRouter

MODEL = "Xenova/all-MiniLM-L6-v2"


@pytest.fixture(scope="session")
def model():
    """The default model's name, once it is on disk."""
    need_the_text_model()
    return MODEL


@pytest.fixture
def examples():
    return {
        "order.track": ["where is my parcel", "has my order shipped yet", "track my delivery"],
        "order.cancel": ["cancel my order", "I no longer want this", "please stop the purchase"],
        "account.password": ["I forgot my password", "I cannot log in", "reset my login"],
    }


@pytest.fixture
def text_router():
    """Starts strict routers whose `TextRouter` takes the keywords, and by default no model."""
    with ExitStack() as routers:

        def make(*agents, node_id=None, **settings):
            plugin = TextRouter(**{"model": None, **settings})
            router = Router(agents, plugins=[plugin], node_id=node_id, strict=True)
            return routers.enter_context(router)

        yield make
