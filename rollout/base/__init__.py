"""What every layer uses: errors, hashes, locations, plugins and value checks."""
