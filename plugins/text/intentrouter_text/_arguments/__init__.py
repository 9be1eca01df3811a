"""From the words of a text to a payload's values. Nothing here knows of a router."""
