"""What `router.check()` finds."""

import attrs


@attrs.frozen(kw_only=True)
class Problem:
    """A fault in a router's wiring. `kind` is one of the router's own, or a plugin's."""

    kind: str
    message: str
