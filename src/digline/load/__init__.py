"""Reads suite and cases files into a `Suite`, or refuses them. Start at `loader.load_suite`.

This file imports nothing, because the plugin imports `detect` in projects that have no suite.
"""
