"""Kubeflow Pipelines v2.

`components`, `pods`, `compiling` and `uploading` need the `kubeflow` extra. The other modules run in the steps'
containers, which have no kfp.
"""
