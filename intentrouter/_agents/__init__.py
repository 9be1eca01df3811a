"""How an agent is written, registered, started and stopped."""
