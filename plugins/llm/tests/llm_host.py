"""A durable host with an assistant: `python llm_host.py FOLDER URL`. It prints its answer."""

import sys
import time
from pathlib import Path

from intentrouter import Router, agent
from intentrouter_durable import Durable
from intentrouter_llm import Assistant, ModelAgent

folder, url = Path(sys.argv[1]), sys.argv[2]


@agent("bill.pay", input=int)
def pay(env):
    with (folder / "paid").open("a") as file:
        print(env.payload, file=file)
    return {"receipt": env.payload, "at": time.time()}


helper = Assistant("help", instructions="Pay.", tools=["bill.pay"], trusted=["bill.pay"])
agents = [ModelAgent("small", base_url=url), helper, pay]

with Router(agents, plugins=[Durable(folder / "state.db", lease=1)]) as router:
    while True:
        response = router.send("help", {"text": "Pay both."}, headers={"Idempotency-Key": "one"})
        if response.ok or response.error.code != "REQUEST_IN_PROGRESS":
            break
        time.sleep(0.1)
    print(response.unwrap())
