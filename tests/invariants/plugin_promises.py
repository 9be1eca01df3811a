"""What retries, circuit breakers and durable keys promise, with the models that it takes."""

from collections import defaultdict
from itertools import pairwise

from .draws import MAX_HOPS
from .effect_promises import may_stand

TURNED_AWAY = {"AGENT_NOT_READY", "AGENT_BUSY"}


def only_retryable_failures_are_retried_and_as_often_as_allowed(run, retry):
    series = defaultdict(list)
    for each in run.tries:
        series[each.response.metadata.request_id, each.agent].append(each)
    # The tree also has what a durable request restored, which costs the hops that it cost before.
    hops = sum(each.metadata.agent is not None for each in run.response.walk())
    for *earlier, last in series.values():
        assert len(earlier) < retry.attempts
        assert all(is_worth_a_retry(each, retry) for each in earlier)
        is_due = last.failed_retryably or retry.covers(last)
        is_due |= last.timed_out and not last.declared.is_once
        # What is restored may stand too, and is not in the witness's record.
        is_free = not (
            any(map(may_stand, last.below)) or (run.is_durable and last.response.follow_ups)
        )
        if is_due and is_free and not run.aborted and hops < MAX_HOPS:
            assert len(earlier) + 1 == retry.attempts


def is_worth_a_retry(record, retry):
    is_passing = record.failed_retryably or record.timed_out or record.code in TURNED_AWAY
    return is_passing or retry.covers(record)


class Circuits:
    """For each circuit, the counts of failures in a row that it may have reached.

    That is one number, until attempts that ran at once have left their order in doubt.
    """

    def __init__(self, failures, *, resets_at_once):
        self.limit, self.resets_at_once = failures, resets_at_once
        self.counts = defaultdict(lambda: {0})
        self.recent = defaultdict(list)  # whether each counted call failed

    def forget(self, agent):
        for circuit in [each for each in self.counts if each[0] == agent]:
            del self.counts[circuit]
            self.recent.pop(circuit, None)

    def open_after_failures_in_a_row_and_let_nothing_through(self, run, states):
        tries = defaultdict(list)
        for each in run.ended:
            tries[each.agent, each.pattern].append(each)
        for circuit, ended in tries.items():
            self.counts[circuit] = self.after(self.counts[circuit], ended, run)
            if self.half_may_have_failed(circuit, ended):
                self.counts[circuit] |= set(range(self.limit + 1))
        for circuit, counts in self.counts.items():
            state = states.get(circuit, "closed")
            counts.intersection_update([each for each in counts if self.state(each) == state])
            assert counts, f"The circuit of {circuit} cannot be {state}."

    def half_may_have_failed(self, circuit, ended):
        """Ten failures among twenty calls open it too, whatever the count in a row."""
        ran = [each for each in ended if (each.spec and each.response.ok) or is_unwell(each)]
        self.recent[circuit] = self.recent[circuit][-20:] + [is_unwell(each) for each in ran]
        return bool(ran) and sum(self.recent[circuit]) >= 10

    def state(self, count):
        if count < self.limit:
            return "closed"
        return "half_open" if self.resets_at_once else "open"

    def after(self, counts, ended, run):
        refused = [each for each in ended if each.code == "CIRCUIT_OPEN" and not each.spec]
        if {self.state(each) for each in counts} == {"open"}:
            assert not any(each.spec for each in ended)
            return counts
        overlap = any(later.began <= run.ended.index(first) for first, later in pairwise(ended))
        # On one thread the order is known, bar that of a probe and the probes that it emits.
        in_doubt = overlap and (run.is_concurrent or self.resets_at_once)
        if in_doubt or (run.is_concurrent and run.aborted):
            failures = sum(is_unwell(each) for each in ended)
            return set(range(min(max(counts) + failures, self.limit) + 1))
        return {self.count_on(count, ended, refused) for count in counts} - {None}

    def count_on(self, count, ended, refused):
        """The count after these attempts, or None if they could not have followed this one."""
        opened_at = None
        for each in ended:
            if each in refused and not each.restored and self.state(count) != "open":
                return None
            if opened_at is not None:  # only what was under way by then may still end
                if each.spec and each.began > opened_at:
                    return None
            elif each.response.ok and not each.restored:
                count = 0
            elif is_unwell(each) and not each.ended_after_abort:
                count = min(count + 1, self.limit)
                opened_at = each.run.ended.index(each) if self.state(count) == "open" else None
        return count


def is_unwell(record):
    raised = record.outcome in ("raise", "die") and record.code == "INTERNAL_AGENT_ERROR"
    return raised or record.failed_retryably or record.was_lost


class Keys:
    """What each `Idempotency-Key` has been used for, and what has succeeded under it."""

    def __init__(self):
        self.used_for, self.answers = {}, {}
        self.attempt_keys, self.succeeded = {}, set()

    def a_key_gives_its_first_answer_and_no_other(self, run, *, is_admitted):
        key, response = run.order.key, run.response
        asked = run.order.intent, repr(run.order.payload)
        if self.used_for.get(key, asked) != asked:
            assert not run.tries
            assert response.error.code == "KEY_CONFLICT" or not is_admitted
        elif key in self.answers and is_admitted:
            assert not run.tries
            assert (response.ok, response.payload) == (True, self.answers[key])
            assert response.metadata.extra["replayed"]
        else:
            assert "replayed" not in response.metadata.extra
            if run.ran:
                self.used_for[key] = asked
            if response.ok:
                self.answers[key] = response.payload

    def a_step_keeps_its_key_and_never_runs_after_its_success(self, run):
        for each in run.ran:
            key = each.envelope.metadata.headers.get("Idempotency-Key")
            assert each.place not in self.succeeded
            assert self.attempt_keys.setdefault(each.place, key) == key is not None
            if each.response.ok and not each.ended_after_abort:
                self.succeeded.add(each.place)
        assert len(set(self.attempt_keys.values())) == len(self.attempt_keys)
