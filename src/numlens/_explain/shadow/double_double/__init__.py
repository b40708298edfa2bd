"""Numbers of about 106 bits, made of two float64s, as the shadow of a large float64 program.

NumPy's long double will not do: on Apple silicon and on Windows it is float64. The libraries that
add a wider dtype each need a compiler or the latest NumPy, and would replace the user's.
"""
