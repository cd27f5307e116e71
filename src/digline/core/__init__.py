"""Values, checks and aggregates."""
