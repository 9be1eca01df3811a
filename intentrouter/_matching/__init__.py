"""Which agents serve an intent, and in what order. Nothing here runs an agent."""
