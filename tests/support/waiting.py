"""Waiting on conditions instead of sleeping."""

import time

# Generous, because only a failing test waits this long.
PATIENCE = 30.0


def wait_for(condition, timeout=PATIENCE, *, what="the condition"):
    """Return the first true value of `condition()`, or fail after `timeout` seconds."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"Waited {timeout} s for {what}; its last value was {value!r}")
        time.sleep(0.02)
    return value


def wait_for_state(job, state, timeout=PATIENCE):
    """Return the job's status once it is in `state`."""
    __tracebackhide__ = True

    def reached():
        status = job.status()
        return status if status.state == state else None

    try:
        return wait_for(reached, timeout)
    except AssertionError:
        raise AssertionError(f"Waited {timeout} s for the state {state!r}: {job.status()}") from None


def stays(condition, seconds):
    """Fail unless `condition()` is true for all of `seconds`: for promises that something never happens."""
    __tracebackhide__ = True
    began = time.monotonic()
    while (elapsed := time.monotonic() - began) < seconds:
        if not condition():
            raise AssertionError(f"The condition stopped holding after {elapsed:.2f} s")
        time.sleep(0.02)
