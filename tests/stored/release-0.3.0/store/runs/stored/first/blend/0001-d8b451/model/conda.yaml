channels:
- conda-forge
dependencies:
- python=3.11.7
- pip
- pip:
  - keras==3.16.0
  - mlflow==3.18.2
  - numpy==2.4.6
  - pandas==3.1.2
  - pyarrow==26.0.1
  - tensorflow==2.22.0
name: mlflow-env
