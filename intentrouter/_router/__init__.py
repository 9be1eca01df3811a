"""The router as a host meets it, with its configuration, its check and its streams."""
