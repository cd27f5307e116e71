"""Reads a cases file, in any format that a team may have, into `Case` objects. Start at `read.py`."""
