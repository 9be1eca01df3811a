"""Agents on Celery workers."""
