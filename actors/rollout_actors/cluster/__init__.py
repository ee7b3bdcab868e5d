"""Every call to Ray."""
