"""What all suites share. A trial is one case, for one variant, on one fresh store, in its own process."""
