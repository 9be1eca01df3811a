"""OpenTelemetry spans and metrics for intentrouter."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from intentrouter import ConfigError, Router, hookimpl
from intentrouter.plugin_kit import import_on_use, read_table

if TYPE_CHECKING:
    from ._telemetry import Telemetry
else:
    __getattr__ = import_on_use(__name__, {"._telemetry": ["Telemetry"]})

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
