"""`trimtab predict`: scores a table through Spark."""
