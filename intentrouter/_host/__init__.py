"""What a host application touches: the router, its configuration and its plugins."""
