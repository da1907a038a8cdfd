"""Each module here is a suite: it has a `suite = Suite(...)`, and the command finds it by itself."""
