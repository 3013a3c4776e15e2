name: stored
source: {path: data.parquet}
spark: {master: "local[1]"}
label: y
task: classification
features:
  x: number
  count: number
  colour: category
  patch: {kind: tensor, shape: [2, 2]}
shards: 2
models:
  - name: small
    build: models.py:small
    grid: {units: [4, 6]}
train: {epochs: 6, batch_size: 8}
parity: {min_share: 0.8}
