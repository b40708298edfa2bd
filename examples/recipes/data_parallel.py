"""Data-parallel training, for torchrun. In the third step, rank 1 has a target of zero."""

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

dist.init_process_group("gloo")
torch.manual_seed(0)
model = DistributedDataParallel(torch.nn.Linear(4, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
targets = torch.rand(dist.get_world_size(), 5, 8, 1) + 1
targets[-1, 2, 0] = 0
for target in targets[dist.get_rank()]:
    loss = ((model(torch.randn(8, 4)) - target) / target).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
dist.destroy_process_group()
