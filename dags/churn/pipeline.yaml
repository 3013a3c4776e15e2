# Which customers will leave? The rows are made up: point `source` at your own.
name: churn
schedule: "0 3 * * *"
source: {path: data/customers.csv}
label: left
task: classification
exclude: [customer_id]
models:
  - {name: mlp, build: mlp, params: {units: [32], learning_rate: 0.01}}
