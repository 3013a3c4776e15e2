"""Files on a disk or in an object store: locations, a source's files, and the user's code."""
