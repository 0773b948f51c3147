"""Runs generated layers on ttnn, and compares them with torch."""
