"""A SQLite journal of intentrouter's requests, with replay and a trace view."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from intentrouter import Router, hookimpl
from intentrouter.plugin_kit import import_on_use

from ._errors import JournalError

if TYPE_CHECKING:
    from ._journal import Journal
else:
    __getattr__ = import_on_use(__name__, {"._journal": ["Journal"]})

__all__ = ["Journal", "JournalError"]


@hookimpl
def intentrouter_setup(router: Router, config: Mapping[str, Any]) -> None:
    if "journal" in router.plugin_config:
        from ._config import configured_journal
        from ._journal import journals_of

        if not journals_of(router):  # a `Journal` that the host gave beats the file
            router.add_plugin(configured_journal(config, router.base_dir))
