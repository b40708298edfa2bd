"""``trace``: the operations that really ran and would vary, and how much they matter."""
