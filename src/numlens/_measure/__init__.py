"""``measure``: running the catalog's operations, to see how they vary on this machine."""
