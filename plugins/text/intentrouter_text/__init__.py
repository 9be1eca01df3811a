"""Routes what a person typed to an intent, from a few examples of each."""

from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from intentrouter import PluginError, Router, hookimpl
from intentrouter.plugin_kit import import_on_use

from ._errors import TextError

if TYPE_CHECKING:
    from ._arguments.fields import Field
    from ._arguments.form import Form
    from ._classifying.classifier import Candidate, Classification, Classifier
    from ._plugin import TextRouter
    from ._reader import TextReader
else:
    __getattr__ = import_on_use(
        __name__,
        {
            "._arguments.fields": ["Field"],
            "._arguments.form": ["Form"],
            "._classifying.classifier": ["Candidate", "Classification", "Classifier"],
            "._plugin": ["TextRouter"],
            "._reader": ["TextReader"],
        },
    )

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
