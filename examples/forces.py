"""Fits a spring model to forces. It repeats on a CPU, and would not on a GPU."""

import torch

torch.manual_seed(0)
positions = torch.randn(50, 3, requires_grad=True)
stiffness = torch.ones(1, requires_grad=True)
atom, anchors = torch.randint(50, (2000,)), torch.randn(2000, 3)

for _ in range(3):
    lengths = (positions.index_select(0, atom) - anchors).norm(dim=1)
    strain = torch.zeros(50).index_add(0, atom, lengths.detach())  # Never used.
    energy = (stiffness * lengths.square()).sum()
    (forces,) = torch.autograd.grad(-energy, positions, create_graph=True)
    forces.square().mean().backward()
print(f"largest force: {forces.abs().max():.0f}")
