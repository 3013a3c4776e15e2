# What does a basket cost? A linear regression finds each product's price. The rows are made up.
name: baskets
source:
  path: data/baskets.parquet
label: total
task: regression
features:
  products: sparse     # Spark ML vectors: how many of each of 100,000 products.

models:
  - name: linear
    build: linear
    params: {learning_rate: 0.005}

train:
  epochs: 5
