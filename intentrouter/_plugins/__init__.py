"""Finding plugins, checking them and loading them."""
