"""Trains with Lightning. Only PyTorch is seeded, and the data's noise comes from NumPy."""

import lightning
import numpy as np
import torch
from torch.utils.data import DataLoader


class Regressor(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)

    def training_step(self, batch):
        return (self.layer(batch) - 1).square().mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


torch.manual_seed(0)
data = torch.tensor(np.random.normal(size=(32, 4)), dtype=torch.float32)
trainer = lightning.Trainer(max_epochs=1, barebones=True, accelerator="cpu")
trainer.fit(Regressor(), DataLoader(data, batch_size=8))
