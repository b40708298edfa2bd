"""The numbers by which ``explain`` decides what is wrong, what is to blame and how far to look.

A "rounding" is the ``eps`` of the dtype in question.
"""

# --- The shadow ---

SHADOW_BITS = 1600
"""mpmath's precision. It holds the sum of 1 and a square at the end of float32's range, or of 1 and
any float64, with hundreds of bits to spare."""

EXACT_WORK = 40_000
"""The most operations on single numbers that get an mpmath shadow: about half a second."""

SPECIAL_WORK = 100_000
"""The most values of ``erf``, ``lgamma`` and their kin that mpmath computes for a larger float64
program: several seconds."""

SHORT_LOOP = 64
"""The most steps that are run one by one. Past this, compiling the body is quicker."""

SHORT_NEST = 256
"""The same for loops within loops, as the product of their lengths."""

ENDLESS_STEPS = 10_000
"""The steps for which a ``while`` may go on with a NaN or with no change, before it counts as
endless. Solvers that have a limit of their own set it lower."""

SHADOWED_ELEMENTS = 20_000_000
"""The elements that get a shadow in one run: 160 MB of float64, or three times that for a float64
program. The largest arrays go without."""

MEMORY_SHARE = 0.5
"""The share of the machine's memory that the values of one run may take."""

CHECKPOINTS = 12
"""How many steps' carries a loop keeps: enough for one bisection of 4,096 steps."""

# --- Which elements of a result are wrong ---

TOLERANCES = {7: 6e-2, 10: 1e-2, 23: 1e-4, 52: 1e-10}
"""The relative error above which a result is wrong, by its format's number of fraction bits.
bfloat16 and float16 have few digits to lose, so they get about ten roundings; float32 may lose
three digits and float64 six, as long healthy computations do."""

NOISE_ROUNDINGS = 4
"""The error that one correct operation may have. Library functions are good to a few roundings."""

RESULT_NOISE_ROUNDINGS = 8
"""The absolute error that a whole computation on numbers of ordinary size may have."""

TRUE_ZERO = 1e-12
"""A shadow this far below one rounding of the error stands for an exact zero, against which any
error is infinitely large and says nothing."""

COMMON_SHARE, COMMON_COUNT = 0.25, 2
"""A few elements of a large array lose their digits by chance. This share of them, and at least
this many, do not."""

SENSITIVITY_FACTOR = 100
"""How much larger an error must be than what rounding the inputs causes, to be the formula's fault
and not the problem's."""

SENSITIVITY_RUNS = 3
"""Runs at randomly rounded inputs. In one, the changes may cancel by chance."""

# --- How many are followed back ---

NON_FINITE_FOLLOWED = 6
"""The NaNs, and the infinities, of one result that are followed. They are spread over the array,
since its parts may have different causes."""

WORST_FOLLOWED = 3
"""The elements of one result that are followed for their absolute, and their relative, error."""

FINITE_WALKS = 48
"""The finite elements that are followed in all, since each is a walk through the whole program."""

VISITS = 3
"""The non-finite elements of one value that are followed, in all walks together. Their trails fork
at each operation, and would otherwise multiply."""

LONGEST_TRAIL = 1000
"""The steps for which a zero, or a large number, is followed back.
A loop may pass one on for far longer."""

# --- Which step is to blame ---

GROSS_ERROR = 0.5
"""The relative error of an operand that can explain a NaN or an infinity: a wrong sign or a zero
makes one, and an error in the last digits does not."""

SUDDEN_GROWTH, SUDDEN_ERROR = 8, 1e-3
"""An underflow is to blame only if the error grows by this factor there, and to at least this size.
Otherwise the digits were lost before it, or it lost few."""

CARRY_ERROR_SHARE = 0.5
"""Of an error that grows through a loop, the step is blamed at which it reaches this share."""

# --- Derivatives at a guard ---

NUDGE = 1e-4
"""How far an input is moved to find a derivative's limit: well above one rounding of float32."""

JUMP_FACTOR = 20
"""How many times further a derivative must be from its limit than the limit's estimates are from
each other."""

NUDGED_WORK = 5_000_000
"""The most operations on single numbers for which those three more runs are made."""

LIMIT_DIGITS = 3
"""The digits of such a limit that can be trusted."""

# --- Divergence ---

DIVERGED_GROWTH, DIVERGED_SIZE = 100, 100
"""Weights have diverged if they grew by this factor, to at least this size. In healthy training the
largest weight stays within about ten times its first size."""

STEADY_GROWTH, STEADY_SPAN = 1.2, 3
"""The growth began at the last reading that is within this factor of so many before it."""

ENORMOUS = 1e9
"""An element of an argument from which an overflow is put down to that argument too."""

# --- What a report shows ---

LONGEST_CHAIN = 6
"""The steps from cause to symptom that are shown: a few lines."""

VISIBLE_ERROR = 1e-5
"""The relative error from which a step shows its right value too. That is shown to six digits."""
