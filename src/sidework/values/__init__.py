"""States, records, errors, durations, the codec and schedule rules. Nothing here does I/O."""
