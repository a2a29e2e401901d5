name: bestrank
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.15
  - pip
  - jupyterlab
  - papermill
  - matplotlib-base
  - seaborn-base
  - pandas
  - scipy
  - pip:
      # bestrank itself, with torch 2.16 and transformer-lens 4.5
      - --editable .
