"""The decorated function, the handle on a job, and what a running job sees."""
