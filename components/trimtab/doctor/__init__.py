"""The checks of `trimtab doctor`. Each check's `run` is called in a process of its own, and returns `findings`."""
