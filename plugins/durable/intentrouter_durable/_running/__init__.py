"""What happens while a durable request runs."""
