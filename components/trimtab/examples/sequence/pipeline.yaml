# Removes the noise from sine waves of 20 to 40 steps. The waves are made up.
# Copying the input would have an rmse of 0.3, the size of the noise.
name: waves
source:
  path: data/waves.parquet
label: clean           # As long as `noisy` in every row, so it is a sequence too.
task: regression
features:
  noisy: sequence

models:
  - name: lstm
    build: models.py:build

train:
  epochs: 6
  batch_size: 32
