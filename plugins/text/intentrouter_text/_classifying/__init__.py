"""From examples to scores. Nothing here knows of a router."""
