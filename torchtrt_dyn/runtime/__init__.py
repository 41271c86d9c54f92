"""What runs after the build."""
