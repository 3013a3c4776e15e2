"""Tables whose log says which files and rows count. This package reads the log, and `dataset` reads the files."""
