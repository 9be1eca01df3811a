"""OpenTelemetry spans and metrics for intentrouter."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from intentrouter import ConfigError, Router, hookimpl
from intentrouter.plugin_kit import read_table

if TYPE_CHECKING:
    from ._telemetry import Telemetry
else:

    def __getattr__(name):
        # Every installed plugin is imported, so an idle one must not import OpenTelemetry.
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from ._telemetry import Telemetry

        return Telemetry


__all__ = ["Telemetry"]


@hookimpl
def intentrouter_setup(router: Router, config: Mapping[str, Any]) -> None:
    if "otel" not in router.plugin_config:
        return
    try:
        settings = read_table("[plugins.otel]", config, ["record_users"])
    except ConfigError as error:
        elsewhere = "Exporters and sampling are set in the OpenTelemetry SDK."
        raise ConfigError(f"{error} {elsewhere}") from None
    from ._metrics import is_watched
    from ._telemetry import Telemetry

    if not is_watched(router):  # a `Telemetry` that the host gave beats the file
        router.add_plugin(Telemetry(**settings))
