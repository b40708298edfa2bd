"""Fit a small graph network. It sets a seed, and still two runs end differently."""

import random

import torch
from torch import nn


class GraphNet(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.message = nn.Linear(width, width)
        self.readout = nn.Linear(width, 1)

    def forward(self, x, edge_index):
        senders, receivers = edge_index
        messages = self.message(x).index_select(0, senders)
        x = x.index_add(0, receivers, messages)
        return self.readout(x.tanh()).mean()


def main():
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    graphs = [(torch.randn(50, 16), torch.randint(50, (2, 400))) for _ in range(8)]
    model = GraphNet(16).to(device)
    optimiser = torch.optim.Adam(model.parameters())
    for _ in range(3):
        random.shuffle(graphs)
        for x, edge_index in graphs:
            loss = (model(x.to(device), edge_index.to(device)) - 1) ** 2
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
    print(f"final loss {loss.item():.6f}")


if __name__ == "__main__":
    main()
