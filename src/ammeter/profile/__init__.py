"""Says where a step spends its time, and what would shorten it. Importing this does not import torch."""
