"""Routes what a person typed to an intent, from a few examples of each."""

from collections.abc import Mapping
from contextlib import suppress
from importlib import import_module
from typing import TYPE_CHECKING, Any

from intentrouter import PluginError, Router, hookimpl

from ._errors import TextError

# Every installed plugin is imported, so an idle one leaves these, and numpy, alone.
_HOMES = {
    "Candidate": "._classifying.classifier",
    "Classification": "._classifying.classifier",
    "Classifier": "._classifying.classifier",
    "Field": "._arguments.fields",
    "Form": "._arguments.form",
    "TextReader": "._reader",
    "TextRouter": "._plugin",
}

if TYPE_CHECKING:
    from ._arguments.fields import Field
    from ._arguments.form import Form
    from ._classifying.classifier import Candidate, Classification, Classifier
    from ._plugin import TextRouter
    from ._reader import TextReader
else:

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_HOMES[name], __name__), name)


__all__ = [
    "Candidate",
    "Classification",
    "Classifier",
    "Field",
    "Form",
    "TextError",
    "TextReader",
    "TextRouter",
]


@hookimpl
def intentrouter_setup(router: Router, config: Mapping[str, Any]) -> None:
    if "text" in router.plugin_config:
        from ._plugin import TextRouter, from_table

        with suppress(PluginError):
            router.find_plugin(TextRouter)  # one that the host gave beats the file
            return
        router.add_plugin(from_table(config, router.base_dir))
