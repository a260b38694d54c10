"""Flags with which a test of `tune` does not depend on the machine's speed.

With `--repeats`, `tune` times the baseline and at least the most promising candidate for exactly that many rounds,
however little of its budget is left. Eight rounds are enough for a gain to count as clear.
"""

# For a wide search, of which a test may assert only what holds for the most promising candidates.
SHORT_SEARCH = ["--budget", "1s", "--repeats", 8]

# For a search that flags narrow to a few small candidates. It ends when they are timed, long before the budget.
FULL_SEARCH = ["--budget", "2min", "--repeats", 8]

# A slow link on which the number of requests decides, by factors that no noise could undo.
BY_REQUESTS = ["--reader", "native", "--network", "latency=1ms", "--in-flight", 1, "--merge-gap", 0]
