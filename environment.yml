# From the repository's root: conda env create -f environment.yml && conda activate trace-lib
name: trace-lib
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11,<3.14
  - autograd>=1.7
  - click>=8.2.1
  - cloudpickle>=3.0
  - filelock>=3.15
  - ipykernel>=6.29
  - ipywidgets>=8.1
  - jinja2>=3.1.5
  - jupyter_client>=8.6
  - jupyterlab>=4.2
  - latex2mathml>=3.77
  - lazy-loader>=0.6
  - loky>=3.5
  - matplotlib-base>=3.10
  - msgspec>=0.19
  - nbconvert-core>=7.16
  - nbformat>=5.10
  - numba>=0.61
  - numpy>=2.0
  - packaging>=23
  - pandas>=2.2
  - papermill>=2.6
  - platformdirs>=4.2
  - psutil>=6
  - pyarrow>=24
  - python-duckdb>=1.5
  - python-isal>=1.7
  - pyyaml>=6
  - scipy>=1.14
  - seaborn-base>=0.13
  - tqdm>=4.66
  - xopen>=2.0
  # For the notebook failure_prediction
  - scikit-learn>=1.5
  # For the tests
  - hatchling>=1.25
  - hypothesis
  - pytest
  - pytest-xdist
  - pip
  - pip:
      - cmaes>=0.12
      - -e .
