"""The process that `isolation.call` starts."""

from trimtab.process.isolation import serve

if __name__ == "__main__":
    serve()
