"""Regression tests for LLM applications, as a pytest plugin."""
