"""How an agent is written, and what it can ask of its router."""
