"""From the hooks of a router to redacted JSON documents."""
