"""Trimtab from a notebook: frames and models that exist only in the caller's process."""
