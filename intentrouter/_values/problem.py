"""What `router.check()` finds."""

import attrs


@attrs.frozen(kw_only=True)
class Problem:
    """A fault in a router's wiring. `kind` is one of the router's own, or a plugin's.

    - `broken_plugin`: a plugin failed to load.
    - `failed_agent`: in a started router, an agent has failed or cannot reach its checkpoint.
    - `unserved_emit`: nobody serves an intent in an agent's `emits`.
    - `missing_service`: a handler needs a service that the router lacks.
    - `stranded_subscriber`: a subscriber is on another version than the topic's senders.
    - `dead_condition`: a `when` can never be met.
    - `tie`: two agents rank the same, and one is `once`.
    - `refused_race`: a `parallel` policy includes a `once` agent.
    - `undeclared_effects`: a fallback or a retry would stop at an agent that declares no `effects`.
    - `unknown_setting`: the config names an agent, plugin or intent that is not there.
    """

    kind: str
    message: str
