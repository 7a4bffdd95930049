"""What each operator means, as one plain definition that serves on any CPU."""
