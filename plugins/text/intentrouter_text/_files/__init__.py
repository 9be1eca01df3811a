"""Reading texts and their intents from the files that people keep them in."""

from .reading import read_labelled

__all__ = ["read_labelled"]
