"""Running the user's script in a child process, alone or as one rank of many.

Nothing here knows a framework. A ``Job`` names the import to wait for, and says what to do then.
"""
