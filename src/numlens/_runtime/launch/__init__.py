"""Running the user's script in a process of its own, alone or as one rank of many."""
