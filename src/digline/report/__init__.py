"""Outcomes as text, Markdown, JSON and HTML."""
