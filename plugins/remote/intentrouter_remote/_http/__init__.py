"""Agents behind an HTTP server."""
