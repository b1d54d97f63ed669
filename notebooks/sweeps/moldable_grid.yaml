# The 35 sizes that Bleuse et al. (2017) used, with five seeds each: 175 synthetic instances.
#   trace-lib sweep notebooks/sweeps/moldable_grid.yaml --out moldable-grid
#   trace-lib figures moldable_comparison -p sweep_folder=moldable-grid
notebook: moldable_comparison
parameters:
  seeds: [0, 1, 2, 3, 4]
  save_timings: true
points:
  - {n: 10, m: 4, k: 1}
  - {n: 10, m: 16, k: 1}
  - {n: 100, m: 4, k: 1}
  - {n: 100, m: 4, k: 2}
  - {n: 100, m: 4, k: 4}
  - {n: 100, m: 16, k: 1}
  - {n: 100, m: 16, k: 2}
  - {n: 100, m: 16, k: 4}
  - {n: 100, m: 64, k: 1}
  - {n: 100, m: 64, k: 2}
  - {n: 100, m: 64, k: 4}
  - {n: 1000, m: 16, k: 1}
  - {n: 1000, m: 16, k: 2}
  - {n: 1000, m: 16, k: 4}
  - {n: 1000, m: 16, k: 8}
  - {n: 1000, m: 16, k: 16}
  - {n: 1000, m: 16, k: 32}
  - {n: 1000, m: 64, k: 1}
  - {n: 1000, m: 64, k: 2}
  - {n: 1000, m: 64, k: 4}
  - {n: 1000, m: 64, k: 8}
  - {n: 1000, m: 64, k: 16}
  - {n: 1000, m: 64, k: 32}
  - {n: 1000, m: 256, k: 1}
  - {n: 1000, m: 256, k: 2}
  - {n: 1000, m: 256, k: 4}
  - {n: 1000, m: 256, k: 8}
  - {n: 1000, m: 256, k: 16}
  - {n: 1000, m: 256, k: 32}
  - {n: 1000, m: 512, k: 1}
  - {n: 1000, m: 512, k: 2}
  - {n: 1000, m: 512, k: 4}
  - {n: 1000, m: 512, k: 8}
  - {n: 1000, m: 512, k: 16}
  - {n: 1000, m: 512, k: 32}
