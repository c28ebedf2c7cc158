# From the checkout: conda env create -f environment.yml && conda activate fusionlib
name: fusionlib
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.14
  - pytorch-cpu
  - pip
  - pip:
      - --editable .[test]
