"""What a running router holds: its agents, their states and checkpoints, and its threads."""
