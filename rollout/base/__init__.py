"""What every layer uses: hashes, locations, plugins and value checks."""
