"""The `intentrouter` command."""

import json
import sys
from importlib import metadata
from importlib.util import find_spec
from urllib.parse import unquote, urlsplit


def main() -> int:
    """Run the command in `sys.argv`, and return its exit status. It takes over stdout."""
    if missing := [name for name in ("click", "rich") if find_spec(name) is None]:
        print(
            f"The intentrouter command needs {' and '.join(missing)}. Install the [cli] extra "
            f'from the project\'s folder:\n  python -m pip install "{_project_folder()}[cli]"',
            file=sys.stderr,
        )
        return 2

    from ._cli.program import run

    return run(sys.argv[1:])


def _project_folder() -> str:
    """Where the package was installed from, if that was a folder or a wheel on this machine."""
    try:
        origin = json.loads(
            metadata.distribution("intentrouter").read_text("direct_url.json") or ""
        )
    except (metadata.PackageNotFoundError, ValueError):
        origin = {}
    url = urlsplit(origin.get("url", ""))
    return unquote(url.path) if url.scheme == "file" else "path/to/intentrouter"


if __name__ == "__main__":
    sys.exit(main())
