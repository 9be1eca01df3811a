"""Comparing what was recorded with what today's router would do, or does."""
