"""Reading and validating manifests."""
