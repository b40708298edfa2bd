"""``replay``: recording runs, and finding and explaining their first difference."""
