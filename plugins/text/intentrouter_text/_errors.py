"""The exception that this package raises."""

from intentrouter import IntentRouterError


class TextError(IntentRouterError):
    """A model cannot be had, a file cannot be read, or the examples cannot be fitted."""
