"""A table in, and the same table out with answers. This folder needs the `tables` extra."""
