"""The size algebra."""
