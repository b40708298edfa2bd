"""Trains for six steps. With --resume it goes on from step 3, but forgets the momentum."""

import sys

import torch

torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
batches = torch.randn(6, 16, 4)

start = 0
if "--resume" in sys.argv:
    model.load_state_dict(torch.load("step3.pt"))
    start = 3
for step in range(start, 6):
    optimizer.zero_grad()
    model(batches[step]).square().mean().backward()
    optimizer.step()
    if step == 2:
        torch.save(model.state_dict(), "step3.pt")
