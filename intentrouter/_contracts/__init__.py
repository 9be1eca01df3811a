"""Typed intents and topics, and the functions that serve them."""
