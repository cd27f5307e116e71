"""Small helpers that several layers share. They import nothing of ours but `core.errors`."""
