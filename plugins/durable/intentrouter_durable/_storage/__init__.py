"""The record of durable requests, in SQLite or PostgreSQL."""
