"""What every likelihood model shares: results, tests, comparisons, storage."""
