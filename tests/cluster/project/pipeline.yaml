name: churn
schedule: "* * * * *"
source: {path: churn.csv}
label: "y"
task: classification
exclude: [id]
models:
  - {name: own, build: "models.py:build"}
train: {strategy: average, workers: 2, epochs: 4, batch_size: 32}
