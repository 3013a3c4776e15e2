# Which shape is in the picture? The first layers of a ResNet-18 that was trained on ImageNet are fine-tuned to say.
name: pretrained
source:
  path: data/shapes
  format: images
label: label
task: classification
features:
  image: {kind: image, shape: [32, 32, 3]}

models:
  - name: resnet
    build: models.py:build
    assets: [hf://timm/resnet18.a1_in1k/model.safetensors]   # 47 MB, under Apache 2.0. A run fetches it once.
    params: {frozen_epochs: 2}

train:
  epochs: 4
  batch_size: 32
