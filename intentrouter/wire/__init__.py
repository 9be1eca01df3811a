"""Envelopes, responses, contexts and definitions as JSON, and back."""

from ._api import (
    dump_context,
    dump_definition,
    dump_envelope,
    dump_response,
    load_context,
    load_definition,
    load_envelope,
    load_response,
    to_answer,
    to_dict,
)

__all__ = [
    "dump_context",
    "dump_definition",
    "dump_envelope",
    "dump_response",
    "load_context",
    "load_definition",
    "load_envelope",
    "load_response",
    "to_answer",
    "to_dict",
]
