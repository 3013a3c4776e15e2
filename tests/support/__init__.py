"""What the suites share: small projects, made-up runs and faults."""
