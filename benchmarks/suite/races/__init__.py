"""Each module here has `RACES`: by a race's name, a function that takes an `ExitStack` and returns the `Race`.

The function makes what the race needs, and puts on the stack what must go when it ends, such as a server. A peer's
environment imports the module that holds its contender, so such a module imports all but NumPy inside functions.
"""
