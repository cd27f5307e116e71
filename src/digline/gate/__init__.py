"""From results and a baseline to outcomes. Pure: plain data in, plain data out."""
