"""One request's way to its agents and back. Read `pipeline`, `strategies`, then `handler`."""
