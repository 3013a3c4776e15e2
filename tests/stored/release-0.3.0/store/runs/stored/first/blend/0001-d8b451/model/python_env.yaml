python: 3.11.7
build_dependencies:
- pip
- setuptools
- wheel==0.48.0
dependencies:
- -r requirements.txt
