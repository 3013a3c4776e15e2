"""Sources, statistics, the shuffle and the writer. Needs Spark."""
