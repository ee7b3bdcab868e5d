"""What stored runs show."""
