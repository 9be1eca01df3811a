"""One request's way to its agents and back. Read `request`, `strategies`, then `attempt`."""
