"""The semantic model: what a name is, what kind of value it holds, and whether that is constant.

It links the summaries of all files, and works out only what a rule asks for. Rules use
``project`` to find places, ``views`` to look at them, and ``model`` and ``context`` to learn more.
"""
