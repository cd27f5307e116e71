"""The built-in checks that call a model, each in one file with its prompt and its reply format."""
