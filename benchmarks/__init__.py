"""Benchmarks of Sidework and its peers, on Linux. Run `python -m benchmarks --help` in the checkout.

suites/       what is measured, and the targets; a new module there is a new suite
contenders/   one adapter for each library
harness/      stores, processes, the shared ways of timing, and the report
"""
