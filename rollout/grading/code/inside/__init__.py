"""What runs in the sandbox. It imports only the standard library, and is mounted as `inside`."""
