"""The parts of the state machine in `test_invariants.py`."""

import pytest

for name in ("promises", "effect_promises", "plugin_promises"):
    pytest.register_assert_rewrite(f"{__name__}.{name}")
