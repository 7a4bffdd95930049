"""What the commands do. Each stage brings those before it up to date."""
