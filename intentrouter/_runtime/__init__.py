"""What a running router holds: its agents with their states, its hooks, and the work in flight."""
