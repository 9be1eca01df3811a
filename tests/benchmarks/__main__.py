"""Run the benchmarks: `python tests/benchmarks [PART]...`, or all of `PARTS`."""

import importlib
import platform
import sys

PARTS = [
    "chat",
    "conditions",
    "contracts",
    "core",
    "durable",
    "journal",
    "llm",
    "remote",
    "resilience",
    "streaming",
    "text",
]

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(PARTS):
        sys.exit(f"No benchmark is named {min(unknown)!r}. Choose from: {', '.join(PARTS)}.")
    print(f"Python {platform.python_version()} on {platform.system()} {platform.machine()}")
    for part in sys.argv[1:] or PARTS:
        importlib.import_module(part).main()
