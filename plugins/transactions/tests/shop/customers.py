"""Eight customers at once, each of whom orders tea, cake and tea. Prints their order numbers."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

from till import buy

together = threading.Barrier(8, timeout=30)


def shop(user):
    together.wait()
    return user, [buy(user, item) for item in ("tea", "cake", "tea")]


with ThreadPoolExecutor(8) as pool:
    print(json.dumps(dict(pool.map(shop, [f"user{number}" for number in range(8)]))))
