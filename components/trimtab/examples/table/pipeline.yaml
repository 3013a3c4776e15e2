# Which customers will leave? The rows are made up: point `source` at your own.
name: churn
source:
  path: data/customers.csv
label: left
task: classification
exclude: [customer_id]

models:
  - name: mlp
    build: mlp
    params: {units: [32]}
    grid: {learning_rate: [0.003, 0.01]}
  - name: own
    build: models.py:build

train:
  epochs: 5
  workers: 2
