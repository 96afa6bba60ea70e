"""Which handler takes a message, and on which thread."""
