"""Reads suite and cases files into a `Suite`, or refuses them."""
