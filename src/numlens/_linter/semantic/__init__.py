"""The semantic model: what a name is, what kind of value it holds, and whether that is constant.

It links the summaries of all files, and works out only what a rule asks for.
"""
