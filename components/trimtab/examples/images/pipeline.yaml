# Which shape is in the picture? The pictures are made up: put your own in a folder for each class.
name: shapes
source:
  path: data/shapes
  format: images       # Gives the columns image, label and path.
label: label
task: classification
features:
  image: {kind: image, shape: [24, 24, 3]}   # Files of any size and format are resized to this.

models:
  - name: cnn
    build: cnn
    params: {filters: [16, 32, 32], units: [32], learning_rate: 0.003}

train:
  epochs: 12
  batch_size: 32
