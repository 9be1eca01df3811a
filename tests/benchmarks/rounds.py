"""Timing and reporting, shared by the benchmarks."""

from time import perf_counter

ROUNDS = 15


def best_of(cases, *, calls, rounds=ROUNDS, clock=perf_counter):
    """Microseconds a call for each case, from its best round.

    The cases take turns, so a busy moment hurts all alike. A case is a function that does the
    work once and returns whether the answer was right.
    """
    best = dict.fromkeys(cases, float("inf"))
    for _ in range(rounds):
        for name, case in cases.items():
            started = clock()
            for _ in range(calls):
                if not case():
                    raise AssertionError(f"{name} gave a wrong answer")
            best[name] = min(best[name], (clock() - started) / calls * 1e6)
    return best


def report(case, ours, other, *, at_most=None, at_least=None, unit="µs"):
    """Print one row. `at_most` bounds ours / other; `at_least` bounds other / ours."""
    if at_least is not None:
        ratio, aim = f"{other / ours:.2f}x as fast", f"at least {at_least}x"
        verdict = "met" if other / ours >= at_least else "MISSED"
    else:
        ratio, aim = f"{ours / other:.2f}x the cost", f"at most {at_most}x" if at_most else ""
        verdict = "" if at_most is None else "met" if ours / other <= at_most else "MISSED"
    print(f"{case:<46}{ours:>9.2f}{other:>9.2f} {unit:<4}{ratio:>17}  {aim:<14}{verdict}".rstrip())
