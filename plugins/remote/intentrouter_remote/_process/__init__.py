"""An agent in child processes."""
