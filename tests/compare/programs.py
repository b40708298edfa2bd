"""A training script with many switches, and saving a run of it in this process."""

from numlens._compare.recorder import StepRecorder
from numlens._compare.records import RunHeader
from numlens._compare.run_file import RunWriter

TRAIN = """
    import sys
    on = set(globals().get("switches", sys.argv[1:]))
    torch.manual_seed("other seed" in on)
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.first = nn.Linear(8, 16)
            self.norm = nn.BatchNorm1d(16, eps=0.1 if "eps" in on else 1e-5)
            self.drop = nn.Dropout(0 if "double" in on or "no dropout" in on else 0.5)
            self.add_module("head" if "renamed" in on else "last", nn.Linear(16, 1))
            self.norm.momentum = 0.5 if "momentum" in on else 0.1
        def forward(self, x):
            hidden = self.first(x)
            hidden = 2 * torch.sigmoid(2 * hidden) - 1 if "sigmoid" in on else hidden.tanh()
            hidden = self.norm(hidden.abs() if "abs" in on else hidden)  # norm
            hidden = self.drop(hidden)  # drop
            return {"y": (self.head if "renamed" in on else self.last)(hidden)}  # last
    dtype = torch.float64 if "double" in on else torch.float32
    net, order = Net().to(dtype), torch.Generator().manual_seed(1)
    data = torch.randn(8, 8).to(dtype).repeat(2, 1) + torch.arange(16)[:, None] / 16
    loader = torch.utils.data.DataLoader(data, 8, shuffle=True, generator=order)
    optimizer = torch.optim.SGD(net.parameters(), 0.01, 0.9, nesterov="nesterov" in on)
    rate = lambda n: max(n - 2, 0) if "warm" in on else 0.9**n
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, rate)
    parts = {"net": net, "optimizer": optimizer, "schedule": schedule}
    start = 0
    if "resume" in on:
        saved, start = torch.load("saved.pt"), 1
        for name in parts.keys() - on: parts[name].load_state_dict(saved[name])
        if "order" not in on: order.set_state(saved["order"])
        if "dropout" not in on: torch.set_rng_state(saved["dropout"])
    for epoch in range(start, 1 if "short" in on else 3):
        for x in loader:  # loader
            optimizer.zero_grad()
            y = net.train()(x=x)["y"]  # net
            (y - x[:, :1] * (2 if "target" in on else 1)).square().mean().backward()
            optimizer.step()  # step
            schedule.step()
        with torch.no_grad(): net.eval()(x=data * (1 + ("test" in on and epoch == 2)))  # test
        if epoch == 0 and not start:
            saved = {name: part.state_dict() for name, part in parts.items()}
            saved |= {"order": order.get_state(), "dropout": torch.get_rng_state()}
            torch.save(saved, "saved.pt")
"""


def save(script, name, *switches):
    def fail(error):
        raise error

    path = script.path.with_name(name)
    path.unlink(missing_ok=True)
    with StepRecorder(RunWriter(path, RunHeader(name)), str(path.parent), fail).recording():
        script.run(switches=switches)
    return name
