"""Prints the Helm chart's list of steps."""

from trimtab.spec.graph import STEPS

print("# Generated from trimtab.spec.graph by `make docs`: the steps in order. The last is the pod's main container.")
for step in STEPS:
    print(f"- {{name: {step.name}, image: {step.needs}{', followsDevice: true' * step.follows_device}}}")
