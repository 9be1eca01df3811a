"""The journal's exceptions."""

from intentrouter import IntentRouterError


class JournalError(IntentRouterError):
    """The file is no journal, is from a later version, or cannot be read or written."""


class LockedError(JournalError):
    """Another writer held the file for longer than the caller would wait."""
