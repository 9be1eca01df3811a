"""One agent: how it is written, guarded, called, started and stopped."""
