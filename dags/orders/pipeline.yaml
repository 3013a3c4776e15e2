# Will an order be returned? Each run trains on the seven days before its own time.
name: orders
source:
  path: data/*.csv
  sql: SELECT price, items, channel, returned FROM source WHERE placed >= :start AND placed < :end AND price >= :least
  params: {least: 5}
  window: 7d
label: returned
task: classification
models:
  - {name: linear, build: linear, params: {learning_rate: 0.05}}
