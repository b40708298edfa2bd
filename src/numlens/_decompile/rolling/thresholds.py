"""The numbers that decide what is worth rolling up.

A repeat's *saving* is the number of operations that no longer have to be read, not counting those
that only reshape. About three operations make a line.
"""

# A loop costs two or three lines, and makes the reader follow its variables.
LEAST_LOOP_SAVING = 16
# A body that runs only twice must save much more, as most such repeats are chance.
LEAST_SAVING_OF_TWO = 40
# A map over fewer leaves is no shorter than a statement for each.
FEWEST_LEAVES = 4
# Of all a function's maps together. With less, the program is short, and stays as it is.
LEAST_MAP_SAVING = 10
# A loop that passes more values from one iteration to the next cannot be followed.
MOST_CARRIES = 16
# How many iterations back a carry may reach, as the two earlier terms of a recurrence do.
LONGEST_REACH = 2
# A pattern of equal operations may pass its data on alike only every second or third time.
MOST_PATTERNS_PER_ITERATION = 4
# A longer body becomes a function of its own.
LONGEST_INLINE_BODY = 16
# The operands of a map. With more, the iterations are layers and not leaves.
MOST_MAPPED_TREES = 5
# A function with more arrays than this takes or gives them in containers.
MOST_SEPARATE_ARRAYS = 12
# Each check of a body at other shapes costs a trace. After this many have failed, none is made.
MOST_FAILED_CHECKS = 24
