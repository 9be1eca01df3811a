"""Loading plugins and calling their hooks. Nothing here knows a request or an attempt."""
