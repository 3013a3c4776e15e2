"""`make bench`: Trimtab beside its peers. docs/performance.md has the methods."""
