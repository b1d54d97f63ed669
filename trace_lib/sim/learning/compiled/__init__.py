"""What a learned policy does at each decision. A change in this folder recompiles it."""
