"""What a message says: its stock phrases, its requests and its values."""
