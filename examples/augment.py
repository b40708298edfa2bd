"""Seeds PyTorch and NumPy, and still differs from run to run."""

import numpy as np
import torch

torch.manual_seed(0)
np.random.seed(0)
model = torch.nn.Linear(4, 1)
images = torch.randn(8, 4)

noise = np.random.default_rng().normal(size=(8, 4))
images = images + 0.1 * torch.from_numpy(noise).float()
print(model(images).mean().item())
