"""Judges a run. Each function prints its figures, and gives the faults that it finds."""

from statistics import median

from services import MOODS

# How much each may grow from the second quarter of the run to the last. The first warms up.
ALLOWED_GROWTH = {"memory": 6, "blocks": 3000, "threads": 4, "descriptors": 4}
LABELS = {"memory": "memory in MiB", "blocks": "Python's memory blocks"}


def judge_answers(clients):
    print(f"Requests: {clients.done.total()} right, and {len(clients.faults)} wrong or lost")
    print(f"  {listed(clients.done)}\n  {listed(clients.seen)}")
    yield from clients.faults


def judge_payments(owed, payments, killed_pids):
    repeats = sum(len(calls) - 1 for calls in payments.values())
    print(f"Refunds: {len(owed)} asked for, {len(payments)} paid, {repeats} calls repeated")
    for order, amount in owed.items():
        calls = payments.get(order, [])
        paid = list({call["key"]: call["amount"] for call in calls}.values())
        if paid != (due := [amount] if amount else []):
            yield f"Order {order} was paid {paid}, and not {due}."
        elif any(call["pid"] not in killed_pids for call in calls[:-1]):
            yield f"The payment of order {order} ran again, though its host was not killed."


def judge_seats(trips, seats):
    print(f"Trips: {len(trips)} asked for, {sum(trips.values())} of them to be booked")
    for trip, is_booked in trips.items():
        # A call that a kill cut off comes again, and the airline knows it by its key.
        actions = [action for action, _ in dict.fromkeys(seats.get(trip, []))]
        if actions != (due := ["hold", "confirm" if is_booked else "release"]):
            yield f"The seat of trip {trip} had {actions}, and not {due}."


def judge_growth(samples):
    quarter = len(samples) // 4
    quarters = [samples[start * quarter :][:quarter] for start in range(3)] + [samples[-quarter:]]
    print("The host that is never killed, with its children, as the median of each quarter:")
    for name, allowed in ALLOWED_GROWTH.items():
        label = LABELS.get(name, name)
        medians = [median(sample[name] for sample in each) for each in quarters]
        print(f"  {label:24}", *(f"{each:10.1f}" for each in medians))
        if (growth := medians[3] - medians[1]) > allowed:
            yield f"Not flat: {label} grew by {growth:.1f}, and {allowed} is allowed."


def judge_logs(hosts):
    for host in hosts:
        for line in host.log.read_text().splitlines():
            if " ERROR " in line or line.startswith(("Exception in", "Exception ignored")):
                yield f"{host.log.name}: {line}"


def judge_coverage(clients, services, counts):
    """A run in which the trouble never happened proves nothing."""
    print(f"The provider: {listed(services.moods_met)}\nAlso: {listed(counts)}")
    counts = counts | {f"a provider that is {mood}": services.moods_met[mood] for mood in MOODS}
    for name in ["answers by the primary", "answers by the backup", "retries", "open circuits"]:
        counts[name] = clients.seen[name]
    counts |= {f"a {name}": clients.done[name] for name in ("trip", "gift")}
    for name, count in counts.items():
        if not count:
            yield f"The run never met this, and may be too short: {name}."


def listed(counts):
    return ", ".join(f"{name} {count}" for name, count in sorted(counts.items()))
