"""The built-in checks that call no model, and the aggregates: one topic a file."""
