"""The parts of the state machine in `test_invariants.py`."""

import pytest

pytest.register_assert_rewrite(f"{__name__}.promises", f"{__name__}.plugin_promises")
