"""Runs workers and producers under random faults, then checks the promises against a ledger of its own.

`make chaos` runs it at full length, `make soak` runs it without faults, and test_chaos.py runs a short form.
"""
