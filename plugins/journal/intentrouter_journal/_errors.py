"""The journal's exceptions."""

from intentrouter import IntentRouterError


class JournalError(IntentRouterError):
    """The file is no journal, is from a later version, or cannot be read or written."""


class UnavailableError(JournalError):
    """The file cannot be used at the moment, as on a full disk."""


class LockedError(UnavailableError):
    """Another writer held the file for longer than the caller would wait."""
