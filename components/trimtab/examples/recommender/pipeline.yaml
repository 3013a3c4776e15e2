# Orders the items that a user is shown by how likely a click is. The users and their clicks are made up.
name: offers
source:
  path: data/offers.parquet
label: clicked
task: classification
features:              # An item has the same id in both, so the model has one embedding for it.
  item: {kind: category, vocabulary: items}
  history: {kind: sequence, of: category, vocabulary: items}
split:
  column: fold         # It holds out whole users, so the scores are of users that the model never met.

ranking: {group: user, k: 10}
metric: ndcg

models:
  - name: towers
    build: models.py:build

train:
  epochs: 6
  batch_size: 128
