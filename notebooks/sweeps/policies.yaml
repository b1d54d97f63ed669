# Does the ranking of policies hold as the cluster gets busier, and at another size?
notebook: cluster_policies
grid:
  load: [0.5, 0.7, 0.9]
  machines: [5, 20]
parameters:
  windows: 40
