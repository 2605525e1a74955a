"""Edits the JSON of a .pt2 file, which records the dtype and the symbolic sizes of every tensor."""
