"""The numbers by which ``stabilize`` decides what to try, what is better and when to stop.

A "rounding" is the ``eps`` of the dtype in question. A "seed" is a sample taken from the run.
"""

from fractions import Fraction

# --- The algebra ---

CONSTANT_BITS = 256
"""The precision of an irrational constant: far more than any cancellation in float64 can use."""

CANCELLED_COEFFICIENT = Fraction(1, 2**200)
"""What is left of a sum of coefficients below this share is the rounding of such constants."""

ROUNDED_ZERO = 1e-60
"""A constant below this is what is left of ``sin(pi)`` and its kin, and stands for zero."""

LARGEST_FOLDED_POWER, LARGEST_FOLDED_EXPONENT = 100, 2000
"""A power of a constant, or a constant beyond 2 to this, is left unevaluated: its exact fraction
would be too long to use."""

MOST_TERMS = 48
"""No readable formula comes from a longer sum."""

HIGHEST_EXPANDED_POWER = 8
"""A higher power of a sum is not multiplied out, as it would pass ``MOST_TERMS``."""

MOST_PAIRED_TERMS = 6
"""The terms of a longer sum are not subtracted in pairs, as there are too many ways."""

HIGHEST_FACTORED_POWER = 4
"""Above this power, ``a ** n - b ** n`` is shorter with ``expm1`` than as a sum of products."""

# --- The rules ---

SAFE_EXPONENT_SHARE = 0.75
"""The share of the largest exponent at which an unused term is capped. Sums of it stay finite."""

SOFTPLUS_TAIL, STRAIGHT_FROM = -40, 40
"""To every digit of a float64, ``softplus(x)`` is ``exp(x)`` below the first, and ``log(cosh(x))``
is a straight line above the second."""

WHOLE_POWER = 1e-6
"""A power this near a whole number is one that float32 rounded, as in 3 times 0.33333334."""

HALF_PRECISION_EPS, DOUBLE_PRECISION_EPS = 1e-4, 1e-10
"""float16 and bfloat16 have a rounding above the first, and float64 one below the second."""

SERIES_ORDER, SERIES_ORDER_WITH_PARAMETERS, SERIES_ORDERS_FOR_DOUBLES = 15, 10, 6
"""How far a series is expanded. Coefficients that hold other variables grow fast with the order,
and float64 needs some more terms."""

MOST_SERIES_TERMS = 12
"""A series that needs more terms is unreadable, so it gets a smaller radius."""

SERIES_RADII = tuple(map(Fraction, ("1", "1/2", "1/4", "1/10", "1/100")))
"""Where a series may hand over to the formula, widest first. They print as short decimals."""

MOST_SERIES_RADII = 3
"""How many of those that converge are tried. At a smaller one the formula has too few digits."""

NEAR_SERIES_CENTRE, NEAR_INFINITY = 0.2, 5
"""A series is proposed only if a failing operand lies this near its centre, or beyond this."""

MOST_PIVOTS = 4
"""The operands of one formula in which a series is tried. Expanding is the costliest rule."""

MODEST_COEFFICIENT = 4
"""``c * t`` needs no test of its own beside ``t`` if ``c`` is within this factor of 1."""

RADIAL_BOUND, RADIAL_ORDER = Fraction(1, 100), 7
"""Series in a squared length take over below the first, where ``1 - cos(r)`` has five digits left
in float32, and are expanded to the second, which is enough for float64."""

BELOW_BOUND = 0.99
"""The share of that bound at which such a series is compared with its function."""

VECTOR_REACH = 4
"""The operations between a vector and its length: a slice, a square, a sum or two, and a root."""

HOMOGENEITY_ROUNDINGS = 30
"""Two runs that differ by a factor agree within this, once the factor is taken out."""

STAND_IN_EPSILONS = (1e-20, 1e-30)
"""A graph holds no epsilon that was rounded to zero. A formula that works with these takes any."""

# --- Regions ---

NEAR_REACH, FAR_REACH, REDUCTION_COST = 7, 12, 3
"""How many operations a small and a large region reach upstream: about one line of source, and
two. Only a large one crosses a reduction or a move, which counts as several operations."""

MOST_DOWNSTREAM = 40
"""The users of a faulty operation among which a region may end. A formula is never longer."""

MOST_ROOTS, MOST_SHORT_ROOTS = 8, 3
"""The operations at which regions end: those that finish a formula, and of each other sort."""

LONGEST_EXTENSION = 8
"""How many operations may follow the faulty one and still count as the same formula."""

SIGN_DEPTH = 6
"""How far upstream to look for the square or the ``exp`` that keeps a leaf from being negative."""

MOST_SUSPECTS = 3
"""The operations of one source expression that are searched when none is clearly the faulty one."""

MOST_REPEATED_REGIONS = 12
"""The regions of another run of a repaired line among which the same formula is looked for."""

SEARCHES, NEARBY_SEARCHES = 10, 3
"""The regions that are searched for one fault: at the user's arguments, and at related ones."""

# --- Samples ---

ELEMENTWISE_SAMPLES = 160
"""Samples of an elementwise formula. mpmath takes about a millisecond for each."""

ELEMENTWISE_LANES = 1024
"""The samples at its branch points. JAX gets a multiple of this, and so compiles few shapes."""

ARRAY_ELEMENTS, FEWEST_ARRAY_SAMPLES, MOST_ARRAY_SAMPLES = 500_000, 4, 20
"""Any other formula gets as many samples as fit in this many elements, within these bounds."""

MOST_SEEDS, MOST_WORST_SEEDS = 20, 4
"""The elements of a large array that become seeds, and those among them chosen by their error."""

MOST_WIDENED_SEEDS = 4
"""The failing seeds around which samples are drawn. More would leave too few for each."""

WIDEST_DECADE = 30
"""Samples reach 10 to this, both ways: near the end of float32, where squares overflow."""

MOST_SLOPES = 4
"""The leaves whose slopes are measured. Each costs two more runs of the reference."""

EXTREME_INPUT = 1e6
"""Beyond this, or its inverse, slopes of correct formulas overflow too, so they are not judged."""

REMOTE_FACTOR, SMALLEST_ORDINARY = 1e3, 1e-9
"""Ordinary inputs lie between the second and the first. A sample this factor beyond both them and
the seeds must not get worse, but need not be mended."""

# --- Branch points ---

MOST_BOUNDARIES, MOST_BOUNDARY_LEAVES, MOST_CROSSINGS = 16, 3, 2
"""For one rewrite: the branches that are solved for, the leaves that are moved to reach each, and
the crossings kept on one such line (both ends of ``abs(x) < 1``)."""

GRID_DECADES = (-12, -8, -5, -3, -2, -1.5, -1, -0.5, 0, 0.5, 1, 1.5, 2, 3, 5, 8, 12)
"""Where crossings are looked for, on both sides of zero. Most lie between 0.01 and 100."""

MOST_REFINEMENTS = 60
"""Halving an interval this often reaches neighbouring numbers of float64."""

BESIDE_ZERO = 1e-5
"""The two sides of a branch at 0: near it, but not so extreme that slopes go unjudged."""

FRESH_SAMPLES = 96
"""Ordinary samples, unseen by the search, on which an elementwise winner is also checked."""

MOST_CHECKED_SAMPLES = 48
"""Of the samples where a winner differs from the original, those that get a reference."""

MOST_COUNTEREXAMPLES = 6
"""The samples that refuted a winner and join the search's own. Few, so that none dominates."""

# --- The reference ---

EXACT_REGION_WORK, EXACT_FUNCTION_WORK = 400, 5000
"""The most operations on single numbers that mpmath runs: for every sample of a region, and once
for a whole function. Anything larger is run in wide floats."""

BASE_BITS, BITS_PER_MAGNITUDE, MOST_BITS = 420, 4, 3400
"""mpmath's precision: enough for a difference with a step of 2 ** -170, and for cancellation to
fourth order among the magnitudes that the formula meets, up to a cap that keeps it quick."""

SURVEY_BITS = 64
"""The precision of the first run, which only finds those magnitudes."""

LIMIT_BITS = 1800
"""The precision beside a singular point, which is approached to within 2 ** -720."""

MOST_LOOP_STEPS = 5000
"""A longer loop would take the reference many seconds, so it gives no answer."""

MOST_SLOPES_WHEN_LARGE = 8
"""The inputs of a large function whose slopes are checked. Each costs two runs of all of it."""

MOST_FAST_ZEROS = 3
"""The inputs at zero that are each also moved faster than the others, to find a second limit."""

# --- Judging a rewrite ---

LIMIT_SHARE, LIMIT_ROUNDINGS = 0.5, 6
"""A part is wrong above this share of the tolerance for a whole result, which leaves room for the
rest of the function, but never below this many roundings, which correct half precision has."""

SLOPE_LIMIT_FACTOR = 2
"""A slope takes about twice the operations of its value, so it may have twice the error."""

CONDITIONING_FACTOR = 32
"""An error is excused up to this many times what rounding the inputs alone would cause."""

WORSE_FACTOR = 4
"""An error counts as larger or smaller than another from this factor on. Less is chance."""

STILL_INFORMATIVE = 0.5
"""A result with a smaller relative error is better than NaN."""

MISLEADING = 0.1
"""A finite result with a larger relative error is worse than NaN, which at least shows."""

ARRAY_SCALE_SHARE = 0.01
"""A signed element may lie near zero by chance. It is judged against this share of the largest."""

NEGLIGIBLE_ELEMENT = 1e-12
"""An element this far below the largest of its array stands for an exact zero."""

SLOPE_VALUE_SHARE, SLOPE_TERMS_SHARE = 0.03, 0.05
"""A slope is often a small difference itself. It needs mending only if its error shows beside this
share of the value, or of the terms that it sums. It must not get worse even so."""

JITTER_ROUNDINGS, JITTERS = 3, 3
"""The original's slope may be right by luck. Its error is taken from this many neighbouring
inputs too, each up to this many roundings away."""

SATURATION_ROUNDINGS, MOST_SATURATION_GAIN = 4, 100
"""JAX takes the slopes of ``sigmoid``, ``tanh``, ``softmax`` and ``expm1`` from their results, so
where these level off the slope has an absolute error of a few roundings. That is accepted. For
all but ``expm1``, which is easy to guard, the formula's constants may magnify it this much."""

AGREEMENT_ROUNDINGS = 30
"""Two formulas that are run in float64 differ by at most this through their rounded constants."""

# --- The beam search ---

DEPTH, WIDTH = 3, 2
"""The rewrites that are chained, and the candidates that go on. Three steps mend the hardest known
formulas, such as an annuity, and each further one doubles the time."""

MOST_PARTS, MOST_TRIES, LARGEST_CANDIDATE = 40, 300, 250
"""Bounds on the time of one pass: the parts that the rules are shown, nearest the root first; the
candidates that are run; and the operators in one."""

MOST_FAILING_SHOWN = 8
"""The failing samples that a rule sees. They only tell it which centre or weight to consider."""

FREE_ROUNDINGS = 8
"""An error below this costs a candidate nothing."""

TOLERATED_WEIGHT = 0.1
"""The weight of an error that is too small to be wrong. So of two right formulas, the shorter wins
unless it is far less accurate."""

NOT_FINITE_COST, SIZE_COST, STEP_COST, WRONG_COST = 4, 0.03, 0.3, 0.5
"""In bits of mean error: a NaN beyond a wrong number, an operator, a rewrite, and a wrong sample.
So a formula that is 30 operators longer must be a bit better everywhere."""

UNNEEDED_SLOPE_WEIGHT = 0.02
"""A slope that the user's function does not take only breaks ties."""

MOST_PASSES, MOST_FINALISTS = 4, 6
"""How often a search is run, each time with the samples that refuted the last winner, and how many
candidates of the last pass are checked."""

# --- The whole function ---

MOST_ROUNDS, ATTEMPTS = 24, 2
"""The repairs at one set of arguments, and those of one fault that may bring no visible gain: a
second fault can spoil the same elements."""

SLOPE_TOLERANCE = 1e-2
"""For a slope that a rewrite chose. A large function's differences are no better at a limit."""

SLOPE_FLOOR_SHARE, SLOPE_FLOOR = 1e-3, 1e-6
"""Such a slope may truly be zero, so it is compared with this share of the value, plus this."""

PROBES = ((-1, 0), (0, 0), (10, 0), (-10, 0), (1e-3, 0), (-1, 1))
"""The factor and the offset of each related argument: where a formula's mirror image fails."""

PROBED_WORK, MOST_PROBED_ALONE = 200_000, 3
"""A larger function takes too long to explain at each of those. With this many arguments or fewer,
each is also moved by itself."""

MATRIX_ROUNDINGS = 100
"""A product within this of ``V f(w) V.T``, at a random matrix, is that function."""

DEFAULT_SECONDS, PROGRESS_SECONDS = 60.0, 5.0
"""The time that a search may take unless the user allows more, and that between two notes of its
progress. Nearly all searches end within the second."""

MOST_WRITTEN_OPERATIONS = 200
"""The operations behind a formula that are matched with its source: those of a long function."""

PATCH_TOLERANCES = 10
"""At ordinary inputs, a patched function may be this many tolerances of its result's scale from the
right answer. A wrong patch is much further off."""

TRIAL_TOLERANCE, TRIAL_FLOOR = 1e-2, 1e-6
"""How far the text of a patch may be from the text that it replaces. Either may round to float16,
and a wrong variable or size is much further off."""

MOST_SCRIPT_PATCHES, MOST_SCRIPT_REPAIRS = 3, 8
"""The patches that are tried for one fault of a script, and the faults that are repaired. Each try
runs the script again."""

SPARE_PATCH_SECONDS = 1.0
"""The time for finding more, once a script's fault has a patch. The first nearly always holds."""

PLOT_DECADES = 7
"""How near to zero a plot goes for a fault at zero: there float32 no longer tells 1 + x from 1."""
