"""From a manifest's graphs to a plan that fits."""
